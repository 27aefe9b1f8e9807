// A rank's weights and gradients, kept in step with those of the other replicas: data parallelism and ZeRO.
#pragma once

#include "llmc/model/transformer.h"
#include "llmc/parallel/gradient_store.h"
#include "llmc/parallel/weight_store.h"

namespace llmc {

struct Replica final : BucketHooks {
    // `ranks` is null for a rank that is alone.
    Replica(Backend& backend, const ShardPlan& plan, Communicator* ranks)
        : update(backend, plan), weights(backend, plan, ranks, update), gradients(backend, plan, ranks) {}

    void begin_pass(bool is_training) override { weights.begin_pass(is_training); }
    void prefetch_weights(int bucket) override { weights.prefetch(bucket); }
    void await_weights(int bucket) override { weights.await(bucket); }
    void serve_other_replicas() override { weights.serve_other_replicas(); }
    void prepare_gradients(int bucket) override { gradients.prepare_layer(bucket); }
    void gradients_ready(int bucket) override { gradients.finish_bucket(bucket); }

    StreamedUpdate update;
    WeightStore weights;
    GradientStore gradients;
};

}  // namespace llmc
