// Recognises what `report` and `export` write, which a user may keep beside the data.
#pragma once

#include <algorithm>
#include <fstream>
#include <string>
#include <string_view>

#include "llmc/core/ascii.h"
#include "llmc/core/files.h"
#include "llmc/core/hf_names.h"

namespace llmc {

constexpr size_t kReportHeadBytes = 4096;

inline bool starts_like_report(std::string_view html) {
    return html.starts_with("<!DOCTYPE html>\n") &&
           html.substr(0, kReportHeadBytes).find("</style>\n<h1>Training report</h1>\n") != html.npos;
}

// Only files that may be pages are opened, since a folder may have millions.
inline bool is_report_page(const fs::path& path) {
    const std::string ending = lower_case(path.extension().string());
    std::error_code ignored;
    if (!(ending.empty() || ending.starts_with(".htm")) || !fs::is_regular_file(path, ignored)) return false;
    std::string start(kReportHeadBytes, '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
    return starts_like_report(start);
}

// Data may have a config.json too, so it takes weights as well.
inline bool holds_exported_model(const fs::path& folder) {
    std::error_code ignored;
    const auto has = [&](const char* name) { return fs::exists(folder / name, ignored); };
    return (has(kHfConfigName) && std::ranges::any_of(kHfWeightsNames, has)) ||
           (has(kHfAdapterName) && (has(kPeftWeightsName) || has(kPeftPickleName)));
}

// File by file, so that text in the same folder is still read.
inline bool is_exported_file(const fs::path& path) {
    const std::string name = path.filename().string();
    const auto is_in = [&](const auto& names) { return std::ranges::count(names, name) > 0; };
    if (path.extension() == ".gguf") return true;
    if (path.parent_path().filename() == kMoreTemplatesName)
        return holds_exported_model(path.parent_path().parent_path());
    return (path.extension() == ".safetensors" || is_in(kHfWeightsNames) || name == kHfAdapterName ||
            is_in(kHfSettingsNames) || is_in(kHfVocabularyNames) || is_in(kHfBesideVocabularyNames)) &&
           holds_exported_model(path.parent_path());
}

}  // namespace llmc
