// sanitize.sh tells the tests when racecheck is watching, since it makes each use of shared memory very slow.
#pragma once

#include "llmc/core/environment.h"

namespace llmc::test {

inline bool is_under_racecheck() { return !environment("LLMC_RACECHECK").empty(); }

}  // namespace llmc::test
