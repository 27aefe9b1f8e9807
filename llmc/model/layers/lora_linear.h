// A frozen linear layer with its LoRA adapter, if it has one:
//   h = dropout(x) A^T        y = x W^T + h (scale B)^T
// The second term is further depth of W's GEMM, so it enters before RoPE or an activation. Merging it into a
// BF16 W would round small updates away.
#pragma once

#include <cstdint>

#include "llmc/model/layers/pass.h"

namespace llmc {

class LoraLinear {
public:
    LoraLinear(const ModelPass& pass, BlockMatrix matrix, int layer, const Tensor& x)
        : pass_(pass),
          lora_(pass.lora.value()),
          matrix_(matrix),
          layer_(layer),
          x_(x),
          a_(lora_.adapter(lora_a_of(matrix), layer)),
          h_(pass.act(lora_act(matrix), layer)) {
        for (const LoraPart& part : lora_parts(pass.spec, matrix)) {
            blocks_.first_row[blocks_.count] = static_cast<int>(part.first_output);
            blocks_.rows[blocks_.count++] = static_cast<int>(part.outputs);
        }
    }

    // `op` has the output, the bias and the epilogue.
    void forward(Linear op) const {
        if (a_) {
            run(Linear{.out = h_, .x = dropped(x_), .weight = a_});
            op.low_rank = {h_, scaled_b()};
        }
        const Fp8Matrix x_fp8 = fp8_for(x_, Fp8Role::input);
        if (x_fp8) run(Quantize{x_fp8, x_});
        op.x = OperandBuffer{x_, x_fp8}.input();
        op.weight = weight();
        run(op);
    }

    // `op` says where the input's gradient goes, if anywhere. W has none, which saves a third of the layer's
    // arithmetic.
    void backward(const Tensor& d_out, LinearInputGrad op, const GradientTarget& target) const {
        const Tensor d_h = pass_.act.shaped(Act::d_lora, h_.rows, h_.cols);
        const Fp8Matrix d_out_fp8 = fp8_for(d_out, Fp8Role::gradient);
        if (a_) {
            run(LoraBackward{.d_h = d_h,
                             .d_blocks = target.gradients(lora_b_of(matrix_), layer_),
                             .d_out = d_out,
                             .h = h_,
                             .blocks = lora_.adapter(lora_b_of(matrix_), layer_),
                             .layout = blocks_,
                             .scale = lora_.scale,
                             .accumulate = target.accumulate,
                             .d_out_fp8 = d_out_fp8});
            run(LinearWeightGrad{.d_weight = target.gradients(lora_a_of(matrix_), layer_),
                                 .d_out = d_h,
                                 .x = dropped(x_),
                                 .accumulate = target.accumulate});
            if (op.d_x) add_to_input_gradient(op, d_h);
        } else if (d_out_fp8) {
            run(Quantize{d_out_fp8, d_out});
        }
        if (!op.d_x) return;
        op.d_out = OperandBuffer{d_out, d_out_fp8}.input();
        op.weight = weight();
        run(op);
    }

private:
    template <class Op>
    void run(const Op& op) const {
        pass_.backend.run(op);
    }

    Tensor scaled_b() const {
        const Tensor b = pass_.act.shaped(Act::lora_b, outputs_of(pass_.spec, matrix_), h_.cols);
        run(BlockDiagonal{b, lora_.adapter(lora_b_of(matrix_), layer_), blocks_, lora_.scale});
        return b;
    }

    GemmInput weight() const {
        if (lora_.fp8 != nullptr) return lora_.base.fp8_matrix(matrix_, layer_);
        return lora_.base.matrix(matrix_, layer_);
    }

    // Where an operand of W's GEMM is quantized, if it is. The adapter's GEMMs read it as it came.
    Fp8Matrix fp8_for(const Tensor& values, Fp8Role role) const {
        if (lora_.fp8 == nullptr) return {};
        return {{pass_.act(Act::fp8_values).data, fp8_rule(role).dtype, values.rows, values.cols},
                {},
                lora_.fp8->of(layer_, matrix_, role)};
    }

    // d_x gains dropout(d_h A). Only without a mask can that be further depth of the GEMM.
    void add_to_input_gradient(LinearInputGrad& op, const Tensor& d_h) const {
        if (lora_.dropout == 0) {
            op.low_rank = {d_h, a_};
            return;
        }
        const Tensor term = pass_.act.shaped(Act::lora_dropped, x_.rows, x_.cols);
        run(LinearInputGrad{.d_x = term, .d_out = d_h, .weight = a_});
        drop({.out = term, .x = term, .residual = op.adds_to_d_x ? op.d_x : Tensor{}});
        run(Copy{op.d_x, term});
        op.adds_to_d_x = true;
    }

    Tensor dropped(const Tensor& x) const {
        if (lora_.dropout == 0) return x;
        const Tensor out = pass_.act.shaped(Act::lora_dropped, x.rows, x.cols);
        drop({.out = out, .x = x});
        return out;
    }

    // A layer's parts share a mask. Its site lies beyond those of attention's heads (see DropoutLayer).
    void drop(Dropout op) const {
        const uint32_t site = (4 * layer_ + static_cast<uint32_t>(matrix_)) << 16 | 0xffff;
        op.mask = {pass_.batch().dropout_keys(), lora_.dropout, site};
        op.seq_len = pass_.batch().seq_len();
        run(op);
    }

    const ModelPass& pass_;
    const LoraPass& lora_;
    BlockMatrix matrix_;
    int layer_;
    Tensor x_;
    Tensor a_;  // empty if the layer is no target
    Tensor h_;
    DiagonalBlocks blocks_;
};

}  // namespace llmc
