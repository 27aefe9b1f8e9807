// Every layout against one rank, in one process: ranks are threads that talk over loopback, through a
// communicator that spoils each tensor until its ticket has been waited on.
#include <future>
#include <numeric>

#include "dev/test/data_support.h"
#include "dev/test/layer_variants.h"
#include "llmc/comm/host_communicator.h"
#include "llmc/comm/tcp_transport.h"
#include "llmc/cpu/open.h"
#include "llmc/model/families/families.h"
#include "llmc/model/families/presets.h"
#include "llmc/parallel/traffic.h"
#include "llmc/train/memory_plan.h"
#include "llmc/train/rank_state.h"

namespace llmc {
namespace parallel_test {

// Reading a tensor too early gives NaN, and writing to it is noticed at the wait.
class PoisoningCommunicator final : public Communicator {
public:
    PoisoningCommunicator(const Mesh& mesh, Transport& transport)
        : Communicator(mesh), real_(mesh, transport) {}

    bool is_idle() const { return held_.empty(); }
    bool forgets_waits = false;

protected:
    void start(Ticket ticket, Collective kind, Group group, const Tensor& tensor) override {
        real_.run(kind, group, tensor);
        hold(ticket, tensor);
    }
    void start_exchange(Ticket ticket, const PeerTensor& outgoing, const PeerTensor& incoming) override {
        real_.exchange(outgoing, incoming);
        hold(ticket, outgoing.tensor);
        hold(ticket, incoming.tensor);
    }
    void finish(Ticket ticket) override {
        for (; !forgets_waits && !held_.empty() && held_.front().ticket <= ticket; held_.pop_front()) {
            const Held& held = held_.front();
            EXPECT_TRUE(std::string_view(held.place, held.bytes.size()) ==
                        std::string(held.bytes.size(), kPoison))
                << "a tensor was written while it travelled";
            std::ranges::copy(held.bytes, held.place);
        }
    }

private:
    static constexpr char kPoison = '\xff';

    struct Held {
        Ticket ticket;
        char* place;
        std::string bytes;
    };

    void hold(Ticket ticket, const Tensor& tensor) {
        if (!tensor) return;
        char* const place = static_cast<char*>(tensor.data);
        held_.push_back({ticket, place, std::string(place, tensor.bytes())});
        std::fill_n(place, tensor.bytes(), kPoison);
    }

    HostCommunicator real_;
    std::deque<Held> held_;
};

class CountingTransport final : public Transport {
public:
    explicit CountingTransport(Transport& real) : Transport(real.rank(), real.ranks()), real_(real) {}

    void transfer(const std::vector<Message>& outgoing, const std::vector<Message>& incoming) override {
        for (const Message& message : outgoing) sent += message.bytes;
        real_.transfer(outgoing, incoming);
    }
    std::unique_ptr<Transport> connect_all() override { return real_.connect_all(); }

    int64_t sent = 0;

private:
    Transport& real_;
};

constexpr ModelShape kModel{
    .context = 12, .vocab = 65, .padded_vocab = 128, .layers = 4, .heads = 6, .channels = 12};
constexpr ModelShape kLlama{
    .context = 12,
    .vocab = 65,
    .padded_vocab = 128,
    .layers = 4,
    .heads = 4,
    .channels = 12,
    .biases = Biases::none,
    .llama = LlamaShape{.kv_heads = 2, .head_size = 6, .hidden = 26, .qk_norm = true}};
constexpr int kSeqLen = 7, kStepSequences = 12, kSteps = 3;

struct Layout {
    Mesh mesh;
    Sharding sharding;
    ActivationPolicy recompute = Recompute::nothing;
    int micro_batch = 1;
    std::optional<MuonSettings> muon;
    Storage storage;
};

struct Trained {
    std::vector<float> figures;  // each step's loss and norm, then losses and logits of the trained model
    std::vector<float> embedding;
    int64_t sent_in_a_step = 0;
    int64_t state_bytes = 0;
};

TokenBatch sequences(int64_t first, int count) {
    TokenBatch batch(count, kSeqLen);
    for (int64_t row = 0; row < batch.rows(); ++row) {
        batch.inputs[row] = static_cast<int32_t>(random_bits(3, first * kSeqLen + row) % kModel.vocab);
        batch.targets[row] = static_cast<int32_t>(random_bits(3, first * kSeqLen + row + 1) % kModel.vocab);
    }
    return batch;
}

ActivationPlan activations_of(const ModelSpec& spec, const Layout& layout, const Mesh& mesh) {
    ActivationPolicy policy = layout.recompute;
    policy.offloads = layout.storage.offload.activations;
    return {spec,
            DType::f32,
            int64_t{layout.micro_batch} * kSeqLen,
            policy,
            mesh,
            micro_batches_in_flight(mesh, kStepSequences / mesh.replicas / layout.micro_batch)};
}

Trained train_rank(const ModelSpec& spec, const Layout& layout, Communicator* ranks, const int64_t& sent) {
    const Mesh mesh = ranks != nullptr ? ranks->mesh() : Mesh{};
    const std::unique_ptr<Backend> cpu = open_cpu_backend({.local_ranks = ranks != nullptr ? 1024 : 1});
    const int count = kStepSequences / mesh.replicas / layout.micro_batch;
    const ActivationPlan plan = activations_of(spec, layout, mesh);
    // The keys' bias has no gradient but rounding errors, which a small epsilon would turn into whole steps.
    Learner learner(*cpu, spec, plan, {.epsilon = 1e-4F, .weight_decay = 0.1F, .muon = layout.muon}, ranks,
                    layout.sharding, layout.storage);
    learner.load_weights([](const ParameterRow& row, std::span<float> values) {
        for (size_t i = 0; i < values.size(); ++i) {
            values[i] = (row.init == Init::ones ? 1.0F : 0.0F) + random_unit(row.offset, i) - 0.5F;
        }
    });
    const OptimizerState& state = learner.optimizer().state();
    Trained result{.state_bytes = state.all(StateKind::m).bytes() + state.all(StateKind::v).bytes()};
    for (int step = 0; step < kSteps; ++step) {
        std::vector<TokenBatch> batches(count);
        for (int i = 0; i < count; ++i) {
            batches[i] =
                sequences(step * kStepSequences + (i * mesh.replicas + mesh.replica()) * layout.micro_batch,
                          layout.micro_batch);
        }
        const int64_t before = sent;
        const StepResult outcome = learner.step(batches, {step, 1e-2F, 1});
        result.sent_in_a_step = sent - before;
        result.figures.insert(result.figures.end(), {outcome.loss, outcome.gradient_norm});
    }
    for (const float loss : learner.model().token_losses(sequences(99, 1))) result.figures.push_back(loss);
    for (const float logit : learner.model().logits(sequences(99, 1), 2, 3)) result.figures.push_back(logit);
    if (const Tensor embedding = learner.weights()(Param::token_embedding))
        result.embedding = download_floats(*cpu, embedding);
    return result;
}

class Parallel : public DataTest {
protected:
    std::vector<Trained> train(const ModelSpec& spec, const Layout& layout, bool forget_waits = false) const {
        const auto run_rank = [&](int rank) {
            const auto links = TcpTransport::meet_through(at("meeting"), {"127.0.0.1", 0},
                                                          {rank, layout.mesh.ranks(), "", 60})
                                   ->connect_all();
            CountingTransport transport(*links);
            PoisoningCommunicator ranks(layout.mesh.seen_from(rank), transport);
            ranks.forgets_waits = forget_waits;
            Trained result = train_rank(spec, layout, &ranks, transport.sent);
            EXPECT_EQ(ranks.is_idle(), !forget_waits);
            return result;
        };
        std::vector<std::future<Trained>> threads(layout.mesh.ranks());
        for (int rank = 0; rank < layout.mesh.ranks(); ++rank)
            threads[rank] = std::async(std::launch::async, run_rank, rank);
        std::vector<Trained> results(threads.size());
        std::ranges::transform(threads, results.begin(), [](auto& thread) { return thread.get(); });
        return results;
    }

    void expect_like_one_rank(const ModelSpec& spec, const Layout& layout, double tolerance = 1e-4) const {
        const Mesh& mesh = layout.mesh;
        SCOPED_TRACE(fmt::format("tp {} dp {} pp {} z {}", mesh.tp_size, mesh.replicas, mesh.stages,
                                 layout.sharding.zero_stage));
        const Trained alone = train_rank(spec, {.muon = layout.muon}, nullptr, 0);
        const std::vector<Trained> ranks = train(spec, layout);
        ASSERT_EQ(ranks[0].figures.size(), alone.figures.size());
        for (size_t i = 0; i < alone.figures.size(); ++i)
            ASSERT_NEAR(ranks[0].figures[i], alone.figures[i], tolerance) << i;
        for (int rank = 0; rank < mesh.ranks(); ++rank) {
            const Mesh own = mesh.seen_from(rank);
            EXPECT_EQ(ranks[rank].figures, ranks[0].figures);
            if (spec.tied && own.is_last_stage()) {
                EXPECT_EQ(ranks[rank].embedding, ranks[own.tp_rank()].embedding);
            }
            // What --dry-run predicts, which leaves out the sum of the loss and the norm.
            const ParameterTable table(spec, own);
            const Traffic plan = step_traffic(
                ShardPlan(table, layout.sharding, layout.storage), DType::f32,
                activations_of(spec, layout, own), kStepSequences / mesh.replicas / layout.micro_batch,
                kStepSequences / mesh.replicas * kSeqLen, layout.muon.has_value());
            EXPECT_NEAR(ranks[rank].sent_in_a_step, plan.data + plan.tensor + plan.pipeline,
                        8 * mesh.ranks());
        }
    }
};

TEST_F(Parallel, ReplicasMatchOneRankAtEveryZeroStage) {
    for (const int zero_stage : {0, 1, 2, 3}) {
        expect_like_one_rank(spec_of(kModel), {{.replicas = 3}, {zero_stage}});
        expect_like_one_rank(spec_of(kModel), {{.replicas = 2}, {zero_stage}, Recompute::blocks, 6});
        expect_like_one_rank(spec_of(kModel), {{.replicas = 2}, {zero_stage, DType::bf16}}, 2e-2);
    }
}

// Of three slices of this vocabulary, the last is all padding.
TEST_F(Parallel, SlicesAndStagesMatchOneRank) {
    ModelShape bare = kModel;
    bare.tied = false;
    bare.biases = Biases::none;
    for (const ModelShape& config : {kModel, bare}) {
        expect_like_one_rank(spec_of(config), {{.tp_size = 3}, {}, Recompute::blocks, 4});
        expect_like_one_rank(spec_of(config), {{.stages = 3}, {}, Recompute::norms, 2});
        expect_like_one_rank(spec_of(config),
                             {{.tp_size = 2, .replicas = 2, .stages = 2}, {1}, Recompute::blocks, 2});
    }
    expect_like_one_rank(spec_of(kModel), {{.stages = 4}, {}, Recompute::gelu, 6});
    expect_like_one_rank(spec_of(kModel), {{.replicas = 2, .stages = 3}, {2}});
    expect_like_one_rank(spec_of(kModel), {{.tp_size = 2, .replicas = 2}, {2}, Recompute::nothing, 3});
}

TEST_F(Parallel, EveryLayerVariantMatchesOneRank) {
    for (const auto& [name, spec] : layer_variants(kModel.context, kModel.vocab)) {
        SCOPED_TRACE(name);
        expect_like_one_rank(spec, {{.tp_size = 2}, {}, Recompute::gelu, 4});
        expect_like_one_rank(spec, {{.tp_size = 2, .replicas = 2, .stages = 2}, {2}, Recompute::blocks, 2});
    }
}

TEST_F(Parallel, LlamasMatchOneRank) {
    ModelShape plain = kLlama;
    plain.tied = false;
    plain.llama->qk_norm = false;
    for (const ModelShape& config : {kLlama, plain}) {
        expect_like_one_rank(spec_of(config), {{.tp_size = 2}, {}, Recompute::gelu, 4});
        expect_like_one_rank(spec_of(config), {{.stages = 3}, {}, Recompute::nothing, 2});
        expect_like_one_rank(spec_of(config), {{.tp_size = 2, .replicas = 3}, {2}, Recompute::norms, 2});
        expect_like_one_rank(spec_of(config),
                             {{.tp_size = 2, .replicas = 2, .stages = 2}, {1}, Recompute::blocks, 2});
    }
}

// Shares cut through matrices. In the last layout, some replicas get no matrix to make orthogonal.
TEST_F(Parallel, MuonMatchesOneRank) {
    const MuonSettings muon{.rate_factor = 2};
    for (const int zero_stage : {0, 1, 2, 3}) {
        expect_like_one_rank(spec_of(kLlama), {{.replicas = 3}, {zero_stage}, Recompute::nothing, 2, muon});
    }
    expect_like_one_rank(spec_of(kLlama), {{.replicas = 2, .stages = 2}, {1}, Recompute::blocks, 2, muon});
    ModelShape one_layer = kModel;
    one_layer.layers = 1;
    expect_like_one_rank(spec_of(one_layer), {{.replicas = 6}, {1}, Recompute::nothing, 2, muon});
}

TEST_F(Parallel, ShardedWeightsAndPartialRecomputationGoWithAnyMesh) {
    ActivationPolicy partial = Recompute::blocks;
    partial.recomputed_layers = 2;
    for (const auto& [name, spec] : layer_variants(kModel.context, kModel.vocab)) {
        SCOPED_TRACE(name);
        partial.keeps_attention = !partial.keeps_attention;
        expect_like_one_rank(spec, {{.tp_size = 2, .replicas = 2}, {3}, partial, 2});
    }
    ModelShape deep = kModel;
    deep.layers = 7;
    for (const bool keeps_attention : {false, true}) {
        partial.keeps_attention = keeps_attention;
        expect_like_one_rank(spec_of(deep), {{.tp_size = 2, .replicas = 2, .stages = 2}, {3}, partial, 2});
    }
}

TEST_F(Parallel, OffloadChangesNoBit) {
    for (const int zero_stage : {0, 1, 2, 3}) {
        for (const DType gradients : {DType::f32, DType::bf16}) {
            // BF16 sums go with BF16 messages, whose buffers have to be waited for too.
            Layout layout{{.replicas = 2}, {zero_stage, gradients}, Recompute::blocks, 2};
            layout.storage.gradients = gradients;
            if (zero_stage == 1) layout.muon.emplace();
            const std::vector<float> resident = train(spec_of(kLlama), layout)[0].figures;
            for (const Offload& offload : {Offload{true, true, true, true}, Offload{.optimizer = true}}) {
                layout.storage.offload = offload;
                for (const Trained& rank : train(spec_of(kLlama), layout)) EXPECT_EQ(rank.figures, resident);
            }
        }
    }
}

TEST_F(Parallel, AnOffloadedUpdateWorksOnEveryMesh) {
    Layout layout{{.tp_size = 2, .replicas = 2, .stages = 2}, {1}, Recompute::nothing, 2};
    layout.storage.offload = {.optimizer = true, .weights = true};
    expect_like_one_rank(spec_of(kLlama), layout);
}

// Stochastic rounding must not let the ranks' copies of a tensor drift apart.
TEST_F(Parallel, LowPrecisionStateStaysEqualOnAllRanks) {
    for (const int zero_stage : {0, 1, 3}) {
        Layout layout{{.tp_size = 2, .replicas = 2, .stages = 2}, {zero_stage}, Recompute::nothing, 2};
        layout.storage = {.gradients = DType::bf16, .moments = DType::i8};
        const std::vector<Trained> ranks = train(spec_of(kLlama), layout);
        for (int rank = 0; rank < layout.mesh.ranks(); ++rank) {
            EXPECT_EQ(ranks[rank].figures, ranks[0].figures);
            EXPECT_EQ(ranks[rank].embedding, ranks[layout.mesh.seen_from(rank).tp_rank()].embedding);
        }
    }
}

TEST_F(Parallel, ThePoisonShowsAMissingWait) {
    EXPECT_TRUE(std::isnan(train(spec_of(kModel), {{.replicas = 2}}, true)[0].figures[1]));
}

TEST_F(Parallel, OptimizerMemoryFallsWithTheReplicas) {
    const ModelShape wide{
        .context = 12, .vocab = 65, .padded_vocab = 128, .layers = 1, .heads = 2, .channels = 96};
    const auto whole =
        static_cast<double>(train_rank(spec_of(wide), {.micro_batch = 12}, nullptr, 0).state_bytes);
    for (const int replicas : {2, 3, 6}) {
        const Layout layout{{.replicas = replicas}, {1}, Recompute::nothing, 2};
        const int64_t bytes = train(spec_of(wide), layout).back().state_bytes;
        EXPECT_NEAR(static_cast<double>(bytes) * replicas / whole, 1, 0.02);
        const MemoryNeeds needs{
            .spec = spec_of(wide), .seq_len = kSeqLen, .mesh = layout.mesh, .sharding = layout.sharding};
        EXPECT_EQ(MemoryPlan(needs, 2, Recompute::nothing).moments, bytes);
    }
}

TEST(Layouts, EachParameterHasOneOwner) {
    for (const Mesh& mesh : {Mesh{1, 5, 1}, Mesh{1, 7, 1}, Mesh{6, 1, 1}, Mesh{2, 7, 3}, Mesh{3, 2, 4}}) {
        const ParameterTable whole(spec_of(kModel));
        std::vector<int> counts(whole.extent());
        for (int rank = 0; rank < mesh.ranks(); ++rank) {
            const ParameterTable table(spec_of(kModel), mesh.seen_from(rank));
            for (const Segment& segment : ShardPlan(table, {1}).owned()) {
                const ParameterRow& row = *segment.row;
                for (const StatePiece& piece :
                     pieces_of("", row.placement, {segment.first_in_row(), segment.real_count()})) {
                    const Placement place{piece.first, piece.size / piece.runs, piece.stride};
                    for (int64_t i = 0; i < piece.size; ++i)
                        ++counts.at(row.whole_offset + place.whole_index(i));
                }
            }
        }
        EXPECT_EQ(std::ranges::count(counts, 1), whole.count());
        EXPECT_EQ(std::ranges::max(counts), 1);
    }
}

TEST(Layouts, EachMatrixHasOneOwnerAndTheLoadIsEven) {
    const ModelShape config = descriptor_shape("llama:d12").value();
    const auto cost = [](const MatrixPlan& plan) {
        int64_t total = 0;
        for (const MatrixBatch& batch : plan.own_batches())
            total += batch.size() * std::min(batch.rows, batch.cols);
        return total;
    };
    const int64_t whole = cost(MatrixPlan(ParameterTable(spec_of(config))));
    for (const int replicas : {2, 3, 8}) {
        int64_t total = 0;
        for (int rank = 0; rank < replicas; ++rank) {
            const int64_t own =
                cost(MatrixPlan(ParameterTable(spec_of(config), {.replicas = replicas, .rank = rank})));
            EXPECT_LT(own, whole / replicas * 21 / 20);
            total += own;
        }
        EXPECT_EQ(total, whole);
    }
}

TEST(Layouts, AStageAlternatesOnceThePipelineIsFull) {
    const auto schedule = [](int stage, int micro_batches) {
        std::string text;
        for (const Pass& pass : pipeline_schedule({.stages = 3, .rank = stage}, micro_batches)) {
            text += fmt::format("{}{}", pass.is_forward ? "F" : "B", pass.micro_batch);
        }
        return text;
    };
    EXPECT_EQ(schedule(0, 5), "F0F1F2B0F3B1F4B2B3B4");
    EXPECT_EQ(schedule(2, 3), "F0B0F1B1F2B2");
    EXPECT_EQ(schedule(0, 2), "F0F1B0B1");
}

}  // namespace parallel_test
}  // namespace llmc
