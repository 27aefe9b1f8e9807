// What all checkpoints of a run say about it: its settings, tokenizer and data.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "llmc/core/json.h"
#include "llmc/core/utf8.h"
#include "llmc/formats/safetensors.h"

namespace llmc {

// Each flag's value, by its long name.
using Settings = std::map<std::string, std::string>;

// A path need not be UTF-8.
inline Json settings_to_json(const Settings& settings) {
    Json json = Json::object();
    for (const auto& [flag, value] : settings) json[flag] = escape_invalid_utf8(value);
    return json;
}

inline Settings settings_from_json(const JsonView& json) {
    Settings settings;
    for (const auto& [flag, value] : json.members()) settings[flag] = unescape_invalid_utf8(value.text());
    return settings;
}

// Of the training data.
struct DataIdentity {
    int64_t tokens = 0;
    uint32_t checksum = 0;
};

// Of each set of questions that the run is scored on, by its name.
using QuestionChecksums = std::map<std::string, uint32_t>;

struct RunIdentity {
    Settings settings;
    std::string tokenizer;  // serialised
    DataIdentity data;
    Metadata source_files;                   // see Checkpoint
    std::shared_ptr<ModelRecord> base;       // of an adapter
    std::shared_ptr<ModelRecord> reference;  // of DPO, unless that is the base
    QuestionChecksums questions;
};

}  // namespace llmc
