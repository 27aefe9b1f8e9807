// The unit of the ops that are matrix products (see units.cuh).
#pragma once

#include "llmc/cuda/classifier.cuh"
#include "llmc/cuda/fp8_products.cuh"
#include "llmc/cuda/linear.cuh"
