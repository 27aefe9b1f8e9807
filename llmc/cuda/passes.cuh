// The unit of the passes over rows that stand between products (see units.cuh).
#pragma once

#include "llmc/cuda/norm.cuh"
#include "llmc/cuda/norm_backward.cuh"
#include "llmc/cuda/quantize.cuh"
#include "llmc/cuda/rotary.cuh"
