"""The top-k speakers by running LLR, for displays that show a line for each."""

from rtsv.kernel.pointers import as_array
from rtsv.kernel.records import Fields, Record
from rtsv.kernel.stage import Stage
from rtsv.scoring.records import RECENT

TOP_K = 8
TOP_K_FIELDS: Fields = [
    ("top_indices", "i4", TOP_K),
    ("top_llrs", "f4", TOP_K),
]  # valid only on a hop with `REFRESHED` set


def process_hop(hop: Record, evidence: Record, search: Record, trials: Record) -> None:
    trials = as_array(trials, search.count)
    for index in range(len(trials) * evidence.due[RECENT]):
        llr, rank = trials[index].llr[RECENT], min(index, TOP_K)
        while rank > 0 and llr > hop.top_llrs[rank - 1]:
            if rank < TOP_K:
                hop.top_indices[rank], hop.top_llrs[rank] = hop.top_indices[rank - 1], hop.top_llrs[rank - 1]
            rank -= 1
        if rank < TOP_K:
            hop.top_indices[rank], hop.top_llrs[rank] = index, llr


STAGE = Stage("leaders", process_hop, hop=TOP_K_FIELDS, runs_on_control=True)
