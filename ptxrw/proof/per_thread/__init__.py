"""The proof for any launch: one thread of A and the same thread of B run side by side over terms.

code, state, thread     run one side, merging its paths, up to the next loop or event
regions, origins,       say what an address points into, and what a read finds there
  layout, contents
frontier, product       keep the two sides in step
sketch, hypothesis,     prove a pair of loops
  bounds, induction
judge, comparison,      hold what is known, and discharge what must be shown
  coverage
proof, candidates       try one tactic after another, and turn a failed step into an input to replay
"""
