"""Equality over the reals: the comparison of two kernels in which rounding does not count.

    proof         the stage that proves it under a launch, and what its verdict rests on
    equal_stores  shows that stores which only their equal values keep from racing are equal for all data
    search        looks for inputs on which the sides are far apart, in shapes of data that random tests lack
    replay        the only way to "different": the intervals of `machine/intervals/` must lie far apart on such an input

No tolerance decides a verdict. A badly conditioned or narrower rewrite has wide intervals, and so is never different.
"""
