// gzip and zstd, as stages of a byte stream.
#pragma once

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/text/byte_stream.h"

namespace llmc {

// Reads members or frames one after another, as `cat a.gz b.gz` makes them.
class DecompressingStream : public ByteStream {
public:
    DecompressingStream(std::unique_ptr<ByteStream> source, fs::path path)
        : source_(std::move(source)), path_(std::move(path)) {}

protected:
    struct Step {
        size_t consumed;
        size_t produced;
        bool frame_ended;
    };
    using Block = std::array<char, kBlockBytes>;

    virtual Step decompress(std::string_view input, Block& output) = 0;

    [[noreturn]] void report_damage(const char* cause) const {
        refuse("{} cannot be decompressed: {}. Download or compress it again.", path_, cause);
    }

private:
    bool produce(std::string& bytes) final {
        const std::string_view input = source_->peek(1);
        if (input.empty() && frame_ended_) return false;
        Block output;
        const Step step = decompress(input, output);
        if (input.empty() && step.produced == 0 && !step.frame_ended) report_damage("it is cut short");
        source_->skip(step.consumed);
        bytes.append(output.data(), step.produced);
        frame_ended_ = step.frame_ended;
        return true;
    }

    std::unique_ptr<ByteStream> source_;
    fs::path path_;
    bool frame_ended_ = false;
};

class GzipStream : public DecompressingStream {
public:
    GzipStream(std::unique_ptr<ByteStream> source, fs::path path)
        : DecompressingStream(std::move(source), std::move(path)) {
        constexpr int kGzipWrapper = 16;
        if (::inflateInit2(&state_, MAX_WBITS + kGzipWrapper) != Z_OK) fail("cannot start zlib.");
    }
    ~GzipStream() override { ::inflateEnd(&state_); }

private:
    Step decompress(std::string_view input, Block& output) override {
        // Copies made in whole blocks have zeros after the last member, which gzip ignores.
        if (state_.total_in == 0 && input.starts_with('\0'))
            return {std::min(input.find_first_not_of('\0'), input.size()), 0, true};
        state_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
        state_.avail_in = input.size();
        state_.next_out = reinterpret_cast<Bytef*>(output.data());
        state_.avail_out = output.size();
        const int status = ::inflate(&state_, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
            report_damage(::zError(status));
        if (status == Z_STREAM_END) ::inflateReset(&state_);
        return {input.size() - state_.avail_in, output.size() - state_.avail_out, status == Z_STREAM_END};
    }

    z_stream state_{};
};

class ZstdStream : public DecompressingStream {
public:
    ZstdStream(std::unique_ptr<ByteStream> source, fs::path path)
        : DecompressingStream(std::move(source), std::move(path)) {
        if (!state_) fail("cannot start zstd.");
        ::ZSTD_DCtx_setParameter(state_.get(), ZSTD_d_windowLogMax, 31);  // large dumps use `zstd --long=31`
    }

private:
    Step decompress(std::string_view input, Block& output) override {
        ZSTD_inBuffer from{input.data(), input.size(), 0};
        ZSTD_outBuffer to{output.data(), output.size(), 0};
        const size_t status = ::ZSTD_decompressStream(state_.get(), &to, &from);
        if (::ZSTD_isError(status) != 0) report_damage(::ZSTD_getErrorName(status));
        return {from.pos, to.pos, status == 0};
    }

    std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> state_{::ZSTD_createDCtx(), ::ZSTD_freeDCtx};
};

// The magic number decides, not the file's name.
inline std::unique_ptr<ByteStream> decompressed(std::unique_ptr<ByteStream> stream, const fs::path& path) {
    const std::string_view start = stream->peek(4);
    if (start.starts_with("\x1F\x8B")) return std::make_unique<GzipStream>(std::move(stream), path);
    // pzstd starts with a skippable frame.
    if (start.starts_with("\x28\xB5\x2F\xFD") || start.starts_with("\x50\x2A\x4D\x18"))
        return std::make_unique<ZstdStream>(std::move(stream), path);
    return stream;
}

}  // namespace llmc
