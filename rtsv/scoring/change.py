"""Speaker change detection, from a low-dimensional descriptor of each block of speech.

Within one speaker the descriptors have unit variance, around a mean whose variance is `drift`. Between speakers the
means have the further variance `between`, for each dimension. That gives a likelihood ratio for each block boundary.
"""

from rtsv.kernel.decorators import inlined
from rtsv.kernel.records import LANES, Floats, Record
from rtsv.kernel.simd import broadcast, load, log, reduce_sum


@inlined
def compute_change_llr(params: Record, all_sums: Floats, mass: float, sums_after: Floats, mass_after: float) -> float:
    """Return the LLR that the blocks after a boundary are another speaker's than those before it.

    `all_sums` and `sums_after` are sums of descriptors, weighted by masses that add up to `mass` and `mass_after`.
    """
    mass_before, terms = mass - mass_after, broadcast(0)
    for i in range(0, len(sums_after), LANES):
        after = load(sums_after, i)
        mean_difference = (load(all_sums, i) - after) / mass_before - after / mass_after
        same_variance = load(params.drift, i) + (1.0 / mass_before + 1.0 / mass_after)
        change_variance = same_variance + load(params.between, i)
        precision_difference = 1 / same_variance - 1 / change_variance
        terms += mean_difference * mean_difference * precision_difference - log(change_variance / same_variance)
    llr: float = 0.5 * reduce_sum(terms)
    return llr
