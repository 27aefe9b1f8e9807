// Gradients and moments in fewer bits. Both backends draw the same random bits, so they round alike.
#include "dev/cuda/against_cpu.h"
#include "llmc/ops/moment_codes.h"

namespace llmc::test {
namespace low_precision_test {

class LowPrecision : public OpsAgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, LowPrecision, gpu_modes(), testing::PrintToStringParamName());

// Codes are made in a tensor of 32-bit words, which the workbench owns.
Tensor zero_codes(Workbench& b, DType dtype, int64_t size) {
    return {b.ids(std::vector<int32_t>(ceil_div(size, 4))).data, dtype, 1, size};
}

std::vector<float> decoded(Backend& backend, const Tensor& moment, const Tensor& scales) {
    if (!scales) return download_floats(backend, moment);
    std::vector<uint8_t> codes(moment.size());
    backend.download(codes.data(), moment);
    const std::vector<float> scale = download_floats(backend, scales);
    std::vector<float> values;
    for (int64_t i = 0; i < moment.size(); ++i) {
        const float code =
            moment.dtype == DType::i8 ? static_cast<float>(static_cast<int8_t>(codes[i])) : codes[i];
        values.push_back(decode_moment(moment.dtype, code, scale[i / kMomentBlock]));
    }
    return values;
}

UpdateRange fresh_range(Workbench& b, int64_t size, DType gradients, DType moments) {
    UpdateRange range = b.parameters(size, 0.1F);
    const Tensor exact = range.gradients;
    const auto zeros = [&](DType dtype, int64_t count) {
        return b.filled(dtype, 1, count, [](int64_t) { return 0; });
    };
    // One element in, so that it is not aligned.
    range.gradients = zeros(gradients, size + 1).elements(size % 2, size);
    b.backend.run(Copy{range.gradients, exact});
    range.first_index = 1000 * size;
    if (moments != DType::i8) {
        range.m = zeros(moments, size);
        range.v = zeros(moments, size);
        return range;
    }
    range.m = zero_codes(b, DType::i8, size);
    range.v = zero_codes(b, DType::u8, size);
    range.m_scales = zeros(DType::f32, ceil_div(size, kMomentBlock));
    range.v_scales = zeros(DType::f32, ceil_div(size, kMomentBlock));
    return range;
}

TEST_P(LowPrecision, RoundGradientHasTheBitsOfTheCpu) {
    for (const DType from : {DType::f32, DType::bf16}) {
        for (const int size : {5, 4099}) {
            const auto total_on = [&](Backend& backend) {
                Workbench b(backend);
                const Tensor x = b.filled(from, 1, size, [](int64_t i) { return 1e-3F * std::sin(i); });
                const Tensor total =
                    b.filled(DType::bf16, 1, size + 8, [](int64_t i) { return std::cos(i); });
                backend.run(RoundGradient{total.elements(0, size), x, b.ids({3, 4}), 77, true});
                return download_floats(backend, total);
            };
            EXPECT_EQ(total_on(*gpu_), total_on(*cpu_));
        }
    }
}

// The second update reads what the first has stored. A code may fall on the other side of a tie, which is a
// level's distance: under 2% of its block's largest.
TEST_P(LowPrecision, AdamWAndNesterov) {
    const double stages = 1e-2 / GetParam().tolerance;
    for (const auto& [gradients, moments] : {std::pair{DType::bf16, DType::i8},
                                             {DType::f32, DType::i8},
                                             {DType::f32, DType::bf16},
                                             {DType::bf16, DType::f32}}) {
        const auto work = [&, gradients = gradients, moments = moments](Workbench& b) {
            std::vector<UpdateRange> of_adam, of_muon;
            for (int64_t i = 1; i <= 40; ++i) of_adam.push_back(fresh_range(b, i * 101, gradients, moments));
            for (const int size : {8, 3001}) {
                UpdateRange& range = of_muon.emplace_back(fresh_range(b, size, gradients, moments));
                range.v = range.v_scales = {};
                range.direction = b.output(1, size);
            }
            for (int step = 0; step < 2; ++step) {
                b.backend.run(AdamW{of_adam, b.step(kSomeStep), 1, 0.9F, 0.95F, 1e-8F});
                b.backend.run(Nesterov{of_muon, b.step(kSomeStep), 0.9F});
            }
            for (const UpdateRange& range : of_adam) {
                b.compare("weights", range.weights);
                b.results.push_back({"m", decoded(b.backend, range.m, range.m_scales)});
                b.results.push_back({"v", decoded(b.backend, range.v, range.v_scales)});
            }
            for (const UpdateRange& range : of_muon) b.compare("direction", range.direction);
        };
        check(fmt::format("{} and {}", name_of(gradients), name_of(moments)), work, stages);
    }
}

// Loading a checkpoint encodes its values again, which gives the same codes only if this holds.
TEST_P(LowPrecision, EachBlockHasTheTopCode) {
    Workbench b(*gpu_);
    const UpdateRange range = fresh_range(b, 1 << 22, DType::bf16, DType::i8);
    gpu_->run(AdamW{{range}, b.step(kSomeStep), 1, 0.9F, 0.95F, 1e-8F});
    for (const auto& [moment, scales] : {std::pair{range.m, range.m_scales}, {range.v, range.v_scales}}) {
        const std::vector<float> values = decoded(*gpu_, moment, scales);
        std::vector<float> largest(scales.size());
        for (size_t i = 0; i < values.size(); ++i)
            largest[i / kMomentBlock] = std::max(largest[i / kMomentBlock], std::abs(values[i]));
        EXPECT_TRUE(largest == download_floats(*gpu_, scales));
    }
}

}  // namespace low_precision_test
}  // namespace llmc::test
