"""The target c: any TOSA will do, as lowering/c compiles all of it."""

from lowering.targets.target import Target

# A transposed convolution that is not split multiplies zeros in all but one of its phases.
C = Target("c", splits_transposed_convs=True)
