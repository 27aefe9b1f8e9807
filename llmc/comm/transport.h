// Bytes between the processes of a job, in host memory.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace llmc {

struct Message {
    int rank;  // at the other end
    void* data;
    int64_t bytes;
};

class Transport {
public:
    static constexpr int kNobody = -1;

    Transport(int rank, int ranks) : rank_(rank), ranks_(ranks) {}
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;
    virtual ~Transport() = default;

    int rank() const { return rank_; }
    int ranks() const { return ranks_; }
    // A rank that the transfer in progress is waiting for. Any thread may ask.
    int awaited_rank() const { return awaited_; }

    // Moves all messages at once, and returns when they are done. Each list names a rank once at most.
    virtual void transfer(const std::vector<Message>& outgoing, const std::vector<Message>& incoming) = 0;

    // A job's first transport need only link rank 0 with the others. This one links every pair.
    virtual std::unique_ptr<Transport> connect_all() = 0;

    // Gives every rank the text of each, by way of rank 0.
    std::vector<std::string> all_gather(const std::string& text) {
        std::vector<std::string> texts(ranks_);
        std::vector<int64_t> sizes(ranks_);
        texts[rank_] = text;
        sizes[rank_] = std::ssize(text);
        collect([&](int rank) { return std::span(&sizes[rank], 1); });
        spread(std::span(sizes));
        std::vector<int64_t> starts(ranks_ + 1);
        for (int rank = 0; rank < ranks_; ++rank) starts[rank + 1] = starts[rank] + sizes[rank];
        if (starts.back() == 0) return texts;
        std::string joined(starts.back(), '\0');
        joined.replace(starts[rank_], text.size(), text);
        collect([&](int rank) { return std::span(joined).subspan(starts[rank], sizes[rank]); });
        spread(std::span(joined));
        for (int rank = 0; rank < ranks_; ++rank) texts[rank] = joined.substr(starts[rank], sizes[rank]);
        return texts;
    }

protected:
    void set_awaited_rank(int rank) { awaited_ = rank; }

private:
    template <class T>
    static Message message(int rank, std::span<T> items) {
        return {rank, items.data(), static_cast<int64_t>(items.size_bytes())};
    }

    template <class PartOf>
    void collect(const PartOf& part_of) {
        if (rank_ != 0) return transfer({message(0, part_of(rank_))}, {});
        std::vector<Message> parts;
        for (int rank = 1; rank < ranks_; ++rank) parts.push_back(message(rank, part_of(rank)));
        transfer({}, parts);
    }

    template <class T>
    void spread(std::span<T> whole) {
        if (rank_ != 0) return transfer({}, {message(0, whole)});
        std::vector<Message> copies;
        for (int rank = 1; rank < ranks_; ++rank) copies.push_back(message(rank, whole));
        transfer(copies, {});
    }

    int rank_;
    int ranks_;
    std::atomic<int> awaited_ = kNobody;
};

}  // namespace llmc
