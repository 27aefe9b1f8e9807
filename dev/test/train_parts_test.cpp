// The trainer's parts that need no process: schedules, the guard, the memory plan and model files.
#include <cstring>

#include "dev/test/data_support.h"
#include "llmc/commands/inspect.h"
#include "llmc/core/failure.h"
#include "llmc/infer/sampling.h"
#include "llmc/model/families/families.h"
#include "llmc/optim/schedule.h"
#include "llmc/optim/update_guard.h"
#include "llmc/setup/open_model.h"
#include "llmc/train/gpu_monitor.h"
#include "llmc/train/memory_plan.h"

namespace llmc {
namespace train_parts_test {

TEST(Schedule, EachKindHasItsShape) {
    const auto rate = [](ScheduleKind kind, int step) { return Schedule{kind, 2, 10, 0.1}.rate(step, 110); };
    for (const ScheduleKind kind :
         {ScheduleKind::cosine, ScheduleKind::linear, ScheduleKind::wsd, ScheduleKind::trapezoid}) {
        EXPECT_FLOAT_EQ(rate(kind, 0), 0.2F);
        EXPECT_FLOAT_EQ(rate(kind, 9), 2);
        EXPECT_FLOAT_EQ(rate(kind, 10), 2);
    }
    EXPECT_FLOAT_EQ(rate(ScheduleKind::constant, 0), 2);
    EXPECT_FLOAT_EQ(rate(ScheduleKind::cosine, 35), 0.2F + 0.9F * (1 + std::sqrt(0.5F)));
    EXPECT_FLOAT_EQ(rate(ScheduleKind::linear, 35), 1.55F);
    EXPECT_FLOAT_EQ(rate(ScheduleKind::wsd, 88), 2);
    EXPECT_FLOAT_EQ(rate(ScheduleKind::wsd, 99), 0.2F + 1.8F * (1 - std::sqrt(0.5F)));
    EXPECT_FLOAT_EQ(rate(ScheduleKind::trapezoid, 55), 2);
    EXPECT_FLOAT_EQ(rate(ScheduleKind::trapezoid, 99), 0.2F + 1.8F / 5);
}

TEST(UpdateGuard, SkipsSpikesButAcceptsANewLevel) {
    UpdateGuard guard;
    const SpikeLimits limits{.loss = 5, .gradient_norm = 5};
    for (int step = 0; step < 128; ++step) EXPECT_TRUE(std::isnan(guard.check(2, 1, limits).loss_z));
    EXPECT_NEAR(guard.check(3, 1, limits).loss_z, std::sqrt(127), 1e-9);
    EXPECT_EQ(guard.check(2, 9, limits).skip, Skip::norm_spike);
    EXPECT_EQ(guard.check(2, INFINITY, limits).skip, Skip::not_finite);
    EXPECT_EQ(guard.check(2, 1, limits).skip, Skip::no);
    int skipped = 0;
    while (skipped < 1000 && guard.check(3, 1, limits).skip == Skip::loss_spike) ++skipped;
    EXPECT_EQ(skipped, UpdateGuard::kMaxSpikes);
}

TEST(UpdateGuard, AThresholdIsTheValueWithThatZScore) {
    RecentValues recent;
    for (int step = 0; step < 128; ++step) recent.add(3 + random_unit(1, step));
    for (const double limit : {0.5, 3.0, 11.0})
        EXPECT_NEAR(recent.z_score(recent.threshold(limit)), limit, 1e-5);
    for (const double none : {0.0, 11.3})
        EXPECT_EQ(recent.threshold(none), std::numeric_limits<float>::max());
}

TEST(UpdateGuard, TheDeviceSkipsWhatTheHostReports) {
    UpdateGuard guard;
    const SpikeLimits limits{.loss = 1.5F, .gradient_norm = 1.5F};
    int skipped = 0;
    for (int i = 0; i < 500; ++i) {
        const StepTotals totals{i % 50 == 7 ? NAN
                                : i == 300  ? -INFINITY
                                            : random_unit(1, i),
                                i % 60 == 9 ? INFINITY : random_unit(2, i)};
        UpdateStep step{.thresholds = guard.thresholds(limits)};
        step.clip_or_skip(totals);
        EXPECT_EQ(step.is_skipped, guard.check(totals.loss, totals.gradient_norm, limits).skip != Skip::no)
            << i;
        skipped += step.is_skipped ? 1 : 0;
    }
    EXPECT_GT(skipped, 30);
}

TEST(Sampling, DrawsInProportionAndAlwaysARealId) {
    const std::vector<float> logits = {100, -INFINITY, 100 + std::log(3.0F)};
    EXPECT_EQ(draw_token(logits, 0.24F), 0);
    EXPECT_EQ(draw_token(logits, 0.26F), 2);
    EXPECT_EQ(draw_token({NAN, NAN}, 0.5F), 1);
}

TEST(Failures, AnyExceptionIsPutInPlainWords) {
    const auto message_of = [](const auto& work) -> std::string {
        try {
            work();
        } catch (const std::exception&) {
            return current_error().what();
        }
        return "";
    };
    EXPECT_EQ(message_of([] { return Json(1).get<std::string>(); }),
              "unexpected JSON: type must be string, but is number.");
    EXPECT_TRUE(message_of([] {
                    return fs::file_size("/no/such");
                }).starts_with("cannot use \"/no/such\": No such file"));
}

TEST(Crc32, IsThatOfZlib) {
    EXPECT_EQ(crc32_of(""), 0);
    EXPECT_EQ(crc32_of("123456789"), 0xcbf43926);
    EXPECT_EQ(crc32_of("The quick brown fox jumps over the lazy dog"), 0x414fa339);
}

TEST(GpuMonitor, PrintsWhatTheDriverAnswers) {
    const std::map<std::string, void*> driver = {
        {"cuCtxGetDevice", reinterpret_cast<void*>(+[](int*) { return 0; })},
        {"cuDeviceGetPCIBusId", reinterpret_cast<void*>(+[](char*, int, int) { return 0; })},
        {"nvmlInit_v2", reinterpret_cast<void*>(+[] { return 0; })},
        {"nvmlDeviceGetHandleByPciBusId_v2", reinterpret_cast<void*>(+[](const char*, void**) { return 0; })},
        {"nvmlDeviceGetPowerUsage",
         reinterpret_cast<void*>(+[](void*, unsigned* out) { return *out = 650123, 0; })}};
    const GpuMonitor monitor(
        [&](const std::string& name) { return driver.contains(name) ? driver.at(name) : nullptr; });
    EXPECT_TRUE(monitor.line().ends_with("|    0 MHz /    0 MHz | 650 W /   0 W | 0°C / 0°C | no cap"));
    EXPECT_TRUE(is_refused([] { GpuMonitor([](const std::string&) { return nullptr; }).line(); }, {"-lg"}));
}

TEST(Safetensors, HalfPrecisionWidensExactly) {
    EXPECT_EQ(fp16_to_float(0xc100), -2.5F);
    EXPECT_EQ(fp16_to_float(0x7bff), 65504.0F);
    EXPECT_EQ(fp16_to_float(0x0001), 0x1p-24F);
    EXPECT_EQ(fp16_to_float(0x7c00), INFINITY);
}

class ModelFiles : public DataTest {
protected:
    static constexpr ModelShape kShape{
        .context = 4, .vocab = 5, .padded_vocab = 128, .layers = 2, .heads = 2, .channels = 6};

    static std::vector<float> all_values(const ModelSource& model) {
        std::vector<float> values;
        const ParameterTable table(model.spec);
        for (const ParameterRow& row : table.rows()) {
            values.resize(values.size() + row.size());
            model.weights(row, std::span(values).last(row.size()));
        }
        return values;
    }

    // new_model(spec_of(kShape), 1) as transformers would save it, in two files.
    void write_hugging_face_folder() const {
        const ModelSource model = new_model(spec_of(kShape), 1);
        const ParameterTable table(spec_of(kShape));
        std::array headers = {SafetensorsHeader({}), SafetensorsHeader({})};
        std::array<std::string, 2> bodies;
        Json index;
        for (const ParameterRow& row : table.rows()) {
            std::vector<float> ours(row.size()), theirs;
            model.weights(row, ours);
            const int64_t rows = row.has_vocab_rows() ? kShape.vocab : row.rows;
            for (int64_t i = 0; i < rows * row.cols; ++i) {
                theirs.push_back(
                    ours[is_hf_transposed(row, model.spec) ? i % rows * row.cols + i / rows : i]);
            }
            std::vector<int64_t> shape = {rows, row.cols};
            if (is_hf_transposed(row, model.spec)) shape = {row.cols, rows};
            if (rows == 1) shape = {row.cols};
            const int part = row.layer == 1 ? 1 : 0;
            headers[part].list("transformer." + hf_name(row, model.spec), "F32", shape);
            bodies[part] += raw_bytes(theirs);
            index["weight_map"]["transformer." + hf_name(row, model.spec)] =
                fmt::format("{}.safetensors", part);
        }
        put("hf/model.safetensors.index.json", index.dump());
        put("hf/config.json", config.dump());
        for (const int part : {0, 1}) {
            AtomicFile file(at(fmt::format("hf/{}.safetensors", part)));
            headers[part].begin(file);
            file.write(bodies[part]);
            file.commit();
        }
    }

    const Json config = {{"model_type", "gpt2"}, {"n_positions", 4}, {"vocab_size", 5},   {"n_layer", 2},
                         {"n_head", 2},          {"n_embd", 6},      {"n_inner", nullptr}};
};

TEST_F(ModelFiles, RoundTripInBothFormatsAndPrecisions) {
    for (const bool tied : {true, false}) {
        ModelShape shape = kShape;
        shape.tied = tied;
        const std::string path = at(fmt::format("model{}", model_ending(spec_of(shape))));
        std::vector<float> values = all_values(new_model(spec_of(shape), 1));
        for (const DType dtype : {DType::f32, DType::bf16}) {
            write_model_file(path, new_model(spec_of(shape), 1), dtype);
            for (float& value : values)
                value = dtype == DType::f32 ? value : bf16_to_float(float_to_bf16(value));
            EXPECT_EQ(open_model(path).spec, spec_of(shape));
            EXPECT_EQ(all_values(open_model(path)), values);
        }
    }
}

TEST_F(ModelFiles, AShardedHuggingFaceFolderLoads) {
    write_hugging_face_folder();
    EXPECT_EQ(open_model(at("hf")).spec, spec_of(kShape));
    EXPECT_EQ(all_values(open_model(at("hf"))), all_values(new_model(spec_of(kShape), 1)));
}

TEST_F(ModelFiles, WhatWeCannotComputeIsRefusedByName) {
    write_hugging_face_folder();
    const Json changes = {{"model_type", "gpt_neox"},
                          {"activation_function", "relu"},
                          {"layer_norm_epsilon", 1e-6},
                          {"n_inner", 7},
                          {"is_causal", false},
                          {"n_layer", -1},
                          {"scale_attn_by_inverse_layer_idx", true}};
    for (const auto& change : changes.items()) {
        Json changed = config;
        changed[change.key()] = change.value();
        put("hf/config.json", changed.dump());
        EXPECT_TRUE(is_refused([&] { open_model(at("hf")); }, {"config.json", change.key()}));
    }
}

TEST_F(ModelFiles, OfTwoNamesForASizeTransformersTakesTheGeneralOne) {
    Json both = config;
    both["num_attention_heads"] = 3;
    EXPECT_EQ(read_hf_config(put("config.json", both.dump())).attention().heads, 3);
}

TEST_F(ModelFiles, AnIndexCannotLeadOutOfItsFolder) {
    write_hugging_face_folder();
    for (const std::string& name : {std::string("../hf/0.safetensors"), at("hf/0.safetensors")}) {
        put("hf/model.safetensors.index.json", Json{{"weight_map", {{"wte.weight", name}}}}.dump());
        EXPECT_TRUE(is_refused([&] { open_model(at("hf")); }, {"same folder"}));
    }
}

TEST_F(ModelFiles, ClaimsAreCheckedBeforeAllocating) {
    const auto refuses = [&](const std::string& header, uint64_t length, std::string_view word) {
        const std::string path = put("bad.safetensors", raw_bytes(std::vector{length}) + header + "12345678");
        return is_refused([&] { open_model(path); }, {"bad.safetensors", word});
    };
    EXPECT_TRUE(refuses("{}", UINT64_MAX - 3, "cut short"));
    EXPECT_TRUE(refuses("{}", 0, "not a safetensors file"));
    for (const auto& [header, word] : std::map<std::string, std::string>{
             {std::string(1000, '['), "deep"},
             {"[]", "an object"},
             {R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[4,12]}})", "outside"},
             {R"({"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", "shape"}}) {
        EXPECT_TRUE(refuses(header, header.size(), word));
    }
}

// Whatever happens to a file's bytes, it loads or is refused.
TEST_F(ModelFiles, DamageNeverCrashes) {
    for (const bool tied : {true, false}) {
        ModelShape shape = kShape;
        shape.tied = tied;
        const std::string name = fmt::format("model{}", model_ending(spec_of(shape)));
        write_model_file(at(name), new_model(spec_of(shape), 1), DType::bf16);
        const std::string good = read_file(at(name));
        int refused = 0;
        for (uint64_t trial = 0; trial < 400; ++trial) {
            std::string bytes = good;
            bytes[random_bits(1, trial) % (tied ? 32 : 2000)] =
                static_cast<char>(random_bits(2, trial) % 128);
            if (trial % 8 == 0) bytes.resize(random_bits(3, trial) % bytes.size());
            try {
                all_values(open_model(put(name, bytes)));
            } catch (const Error& error) {
                EXPECT_EQ(error.exit_status(), kExitBadInput);
                ++refused;
            }
        }
        EXPECT_GT(refused, 200);
    }
}

TEST_F(ModelFiles, DamageToTheOtherFilesNeverCrashes) {
    fs::copy("dev/test/data/run_format_1", at("run"));
    put("run/tokens.bin", token_file({5, 6, 7}));
    put("run/choices.bin", header_bytes({kChoicesMagic, 1, 1, 22}) +
                               raw_bytes(std::vector<uint16_t>{65535, 22, 0, 1, 2, 1, 97, 1, 98, 1, 99}));
    for (const std::string& name : llmc::names_in(at("run"))) {
        const fs::path path = at("run/" + name);
        if (is_uncheckable(path) || name.ends_with(".txt") || name.starts_with('.')) continue;
        const std::string good = read_file(path);
        int refused = 0;
        for (uint64_t trial = 0; trial < 100; ++trial) {
            std::string bytes = good;
            const size_t reach = std::min<size_t>(bytes.size(), trial % 2 == 0 ? 16 : 2000);
            bytes[random_bits(1, trial) % reach] = static_cast<char>(random_bits(2, trial));
            if (trial % 8 == 0) bytes.resize(random_bits(3, trial) % bytes.size());
            try {
                describe_file(put("run/" + name, bytes));
            } catch (const Error& error) {
                EXPECT_EQ(error.exit_status(), kExitBadInput) << name;
                ++refused;
            }
        }
        EXPECT_GT(refused, 20) << name;
        EXPECT_NO_THROW(describe_file(put("run/" + name, good))) << name;
    }
}

}  // namespace train_parts_test
}  // namespace llmc
