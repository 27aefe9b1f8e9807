// A state dict as torch.save writes it, such as pytorch_model.bin: a pickle of tensors that are views of
// storages. Since PyTorch 1.6 both lie in a zip archive. Before, the storages followed the pickles.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/core/llmc_header.h"
#include "llmc/formats/pickle.h"
#include "llmc/formats/stored_tensor.h"
#include "llmc/formats/zip_archive.h"

namespace llmc {

inline bool is_torch_file(std::string_view bytes) {
    constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    return is_zip(bytes) || bytes.substr(0, 32).find(kLegacyMagic) != std::string_view::npos;
}

class TorchFile {
public:
    explicit TorchFile(const MappedFile& file) : file_(file), reader_(file_, file_.bytes()) {
        if (!is_torch_file(file_.bytes())) {
            refuse("{} is not a file of PyTorch's{}. Get it again.", file_.path(),
                   but_known_content(file_.bytes()));
        }
        file_.bytes().starts_with("PK") ? read_zip() : read_legacy();
    }
    TorchFile(const TorchFile&) = delete;
    TorchFile& operator=(const TorchFile&) = delete;

    // Their bytes stay valid as long as the MappedFile does.
    const StoredTensors& tensors() const { return tensors_; }

private:
    using Kind = PickleValue::Kind;

    struct ElementType {
        std::string_view name;  // as in safetensors
        int64_t width;
    };

    struct View {
        ElementType type;
        std::string_view storage;  // its key
        int64_t offset = 0;
        std::vector<int64_t> shape, strides;
    };
    using Views = std::map<std::string_view, View>;
    using Storages = std::map<std::string_view, std::string_view>;

    void read_zip() {
        Storages entries;  // without the archive's one top folder
        for (const auto& [name, bytes] : zip_entries(file_)) entries[name.substr(name.find('/') + 1)] = bytes;
        if (!entries.contains("data.pkl"))
            refuse("{} is a zip archive, but not one of PyTorch's pickled files. Unpack it.", file_.path());
        if (entries["byteorder"] == "big")
            refuse("{} was saved on a big-endian machine. Save it as safetensors.", file_.path());
        Storages storages;
        for (const auto& [name, bytes] : entries) {
            if (name.starts_with("data/")) storages[name.substr(5)] = bytes;
        }
        ByteReader pickled(file_, entries["data.pkl"]);
        locate(views_of(Pickle(pickled).root()), storages);
    }

    void read_legacy() {
        // A magic number, a version and the machine's type sizes come first.
        for (int skipped = 0; skipped < 3; ++skipped) Pickle{reader_}.root();
        const Views views = views_of(Pickle(reader_).root());
        std::map<std::string_view, int64_t> widths;
        for (const auto& [name, view] : views) widths[view.storage] = view.type.width;
        const Pickle keys(reader_);
        Storages storages;
        for (const PickleValue* key : keys.root().items) {
            const auto elements = reader_.number<uint64_t>();
            reader_.require(key->text.size() <= kMaxTensorName && widths.contains(key->text) &&
                            elements <= reader_.rest().size());
            storages[key->text] = reader_.take(elements * widths[key->text]);
        }
        locate(views, storages);
    }

    Views views_of(const PickleValue& state) const {
        if (state.kind != Kind::dict) refuse_content("its content");
        Views views;
        for (size_t i = 0; i < state.items.size(); i += 2) {
            const std::string_view name = item(state, i, Kind::text).text;
            check_tensor_limits(file_.path(), name, 0);
            reader_.require(i + 1 < state.items.size());
            views[name] = view_of(name, state.items[i + 1]);
        }
        return views;
    }

    // _rebuild_tensor_v2(("storage", class, key, ...), offset, shape, strides, ...)
    View view_of(std::string_view name, const PickleValue* value) const {
        if (value->kind == Kind::call && value->text.starts_with("_rebuild_parameter"))
            value = &item(item(*value, 0, Kind::sequence), 0, Kind::call);
        if (value->kind != Kind::call || value->text != "_rebuild_tensor_v2") refuse_content(name);
        const PickleValue& arguments = item(*value, 0, Kind::sequence);
        const PickleValue& storage = item(arguments, 0, Kind::sequence);
        const PickleValue &shape = item(arguments, 2, Kind::sequence),
                          &strides = item(arguments, 3, Kind::sequence);
        check_tensor_limits(file_.path(), name, shape.items.size());
        View view{.type = element_type(name, item(storage, 1, Kind::text).text),
                  .storage = item(storage, 2, Kind::text).text,
                  .offset = count(arguments, 1)};
        reader_.require(view.storage.size() <= kMaxTensorName);
        for (size_t i = 0; i < shape.items.size(); ++i) {
            view.shape.push_back(count(shape, i));
            view.strides.push_back(count(strides, i));
        }
        return view;
    }

    ElementType element_type(std::string_view name, std::string_view storage_class) const {
        static const std::map<std::string_view, ElementType> types = {
            {"DoubleStorage", {"F64", 8}},    {"FloatStorage", {"F32", 4}}, {"HalfStorage", {"F16", 2}},
            {"BFloat16Storage", {"BF16", 2}}, {"LongStorage", {"I64", 8}},  {"IntStorage", {"I32", 4}},
            {"ShortStorage", {"I16", 2}},     {"CharStorage", {"I8", 1}},   {"ByteStorage", {"U8", 1}},
            {"BoolStorage", {"BOOL", 1}}};
        if (!types.contains(storage_class)) refuse_content(name);
        return types.at(storage_class);
    }

    void locate(const Views& views, const Storages& storages) {
        for (const auto& [name, view] : views) {
            reader_.require(storages.contains(view.storage));
            const std::string_view storage = storages.at(view.storage);
            // In doubles, which cannot wrap around. `extent` runs from the first element to the last.
            double elements = 1, extent = 1;
            bool is_contiguous = true;
            for (size_t i = view.shape.size(); i-- > 0;) {
                const auto size = static_cast<double>(view.shape[i]);
                const auto stride = static_cast<double>(view.strides[i]);
                is_contiguous = is_contiguous && (size == 1 || stride == elements);
                extent += (size - 1) * stride;
                elements *= size;
            }
            if (elements == 0) extent = 0;
            const int64_t width = view.type.width, available = std::ssize(storage) / width - view.offset;
            reader_.require(extent >= 0 && extent <= static_cast<double>(available));
            tensors_[std::string(name)] = {
                .type = std::string(view.type.name),
                .shape = view.shape,
                .bytes = storage.substr(view.offset * width, static_cast<int64_t>(extent) * width),
                .strides = is_contiguous ? std::vector<int64_t>() : view.strides,
                .is_mapped = true};
        }
    }

    const PickleValue& item(const PickleValue& parent, size_t index, Kind kind) const {
        reader_.require(index < parent.items.size() && parent.items[index]->kind == kind);
        return *parent.items[index];
    }

    int64_t count(const PickleValue& parent, size_t index) const {
        const int64_t value = item(parent, index, Kind::integer).integer;
        reader_.require(value >= 0);
        return value;
    }

    [[noreturn]] void refuse_content(std::string_view what) const {
        refuse("{} is not a state dict of plain tensors: {} is something else. Use save_pretrained.",
               file_.path(), what);
    }

    MappedFile file_;
    ByteReader reader_;
    StoredTensors tensors_;
};

}  // namespace llmc
