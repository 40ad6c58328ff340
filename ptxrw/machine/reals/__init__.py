"""The domain in which floats are real numbers: a randomised identity test, after Schwartz and Zippel.

`fingerprints.run_over_reals` is the way in. Run both kernels with one `Trial`, compare the fingerprints, and repeat
with fresh trials as often as `trials_needed(chance_of_error(runs))` says.

**The expressions.** Each result is a quotient of polynomials with rational coefficients. The variables are the inputs,
exponentials, and *atoms*: results of functions of which little or nothing is known. Two results count as equal if
they are so by the laws of a field, by exp2(a + b) = exp2(a) exp2(b), and by max being associative and commutative.
These laws hold for the real numbers, so such results are equal for all finite inputs at which both are defined. The
converse fails, so fingerprints that differ prove nothing.

- A comparison of data is an atom c, and a select is b + c (a - b). An identity in c holds for c = 0 and for c = 1, so
  the random point decides no condition. A branch on data is converted to selects, or the run is refused.
- Infinities and NaNs are known bits, and follow IEEE 754 where the result is the same for all finite data.
- Any other result of those, and of bit logic on data, is *opaque*: it obeys no law, since it may not be finite.
- A sum with a magic number, such as 1.5 * 2^23, is an atom, since it is there to round to an integer.
- Undefined bits, and a quotient by zero, are equal to nothing. Data that reaches an address stops the run.

`values` says how floats travel as pieces, `bit_logic` and `evaluation` compute with them, and `functions` gives each
float operation its meaning. `branches` and `superwords` change how the executor issues instructions.

**The test.** A trial draws a safe prime p = 2q + 1 of 56 bits, and a number w of order q modulo p. Each value is kept
modulo p, and also modulo q while it has no exponential in it; exp2(x) is w^(x mod q). Inputs and atoms are keyed hashes
of their names and operands. A maximum is h'(h(a) + h(b)), for a keyed permutation h with the inverse h'.

**The chance of error.** Let two results differ, and let F be the numerator of their difference. `bounds` tracks its
degree d, the bits b of its coefficients once they are made integers, and the number a of atoms that occur in it.

1. A coefficient has at most b / 54 prime factors as large as p or q, and there are over 2^43 primes to draw from. If
   none is drawn, F vanishes at a random point with a chance of at most d / 2^53. Call the sum of the two v(F).
2. That takes distinct atoms to be distinct variables. It is enough that the at most d atoms of one term of F stay apart
   from all a. Two maxima of up to m members differ in some member, which must stay apart from 2m others. So the chance
   e(F) that F comes out as zero is at most v(F) + 2 d a m e(G), where G is a difference of operands of atoms. The atoms
   in G are nested less deeply, so this recursion ends at the inputs.
3. Also e(F) <= v(F) + N^2 / 2 v(G), where N counts the atoms that the results may depend on, since the first collision
   has none below it. The lesser of the two bounds is taken.
4. An atom is keyed by both residues of its operands where they have both. Then G must vanish at two independent
   points, and d / 2^53 is squared. A chain of n hashes adds n / 2^55.

One element that differs is enough to refuse a pair, so the number of elements does not enter. Trials are independent.

Two things are assumed. The keyed hashes behave as random functions. And step 1 holds with each exponential counted as
a variable, of its exponent's degree plus one: powers of w obey no more laws than exp2 does, but by that chance. The
bounds that are known without this grow with the number of terms, which is 2^n for a sum of n sigmoids.
"""
