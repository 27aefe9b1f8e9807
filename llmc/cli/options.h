// A command's options. One listing binds a flag to a variable, and so gives its parsing, its help and its
// default, which is the value that the variable has when it is listed.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "llmc/core/ascii.h"
#include "llmc/core/error.h"
#include "llmc/core/read_number.h"

namespace llmc {

using Arguments = std::span<const std::string>;

// Both ends are allowed.
struct Bounds {
    double low = 0;
    double high = std::numeric_limits<int32_t>::max();
};

// The whole text must be the number: "3,0e-4" and "4x" are mistakes, not 3 and 4.
template <class T>
T parse_number(std::string_view flag, std::string_view text, Bounds bounds, std::string_view hint = "") {
    T value{};
    const char* const end = text.data() + text.size();
    const auto [stop, error] = read_number(text.data() + (text.starts_with('+') ? 1 : 0), end, value);
    // A float's bounds round as it does, or 0.99 would lie above 0.99.
    using Compared = std::conditional_t<std::is_floating_point_v<T>, T, double>;
    const auto compared = static_cast<Compared>(value);
    const bool is_within =
        compared >= static_cast<Compared>(bounds.low) && compared <= static_cast<Compared>(bounds.high);
    if (error == std::errc() && stop == end && is_within) return value;
    // The examples show the notation, and must not be refused themselves.
    const char* const kind =
        bounds.low <= 3e-4 && bounds.high >= 0.5 ? "a number (such as 0.5 or 3e-4)" : "a number";
    refuse("{} needs {} from {:.10g} to {:.10g}, not '{}'.{}", flag,
           std::is_integral_v<T> ? "a whole number" : kind, bounds.low, bounds.high, text, hint);
}

// A large count, such as 300000, 3e5, 300K, 20M or 2.5B; 0 for any other text.
inline double read_amount(std::string_view text) {
    constexpr std::string_view kThousands = "KMBT";
    const size_t suffix =
        text.empty()
            ? kThousands.npos
            : kThousands.find(static_cast<char>(std::toupper(static_cast<unsigned char>(text.back()))));
    const char* const end = text.data() + text.size() - (suffix == kThousands.npos ? 0 : 1);
    double amount = 0;
    const bool is_number = read_number(text.data(), end, amount).ptr == end;
    if (suffix != kThousands.npos) amount *= std::pow(1e3, suffix + 1);
    return is_number && amount >= 1 && amount <= 1e15 ? amount : 0;
}

inline int64_t parse_amount(std::string_view flag, std::string_view text) {
    if (const double amount = read_amount(text); amount > 0) return std::llround(amount);
    refuse("{} needs a count from 1 to 1e15, such as 500000, 20M or 2.5B, not '{}'.", flag, text);
}

// A whole amount, or else any number within the bounds, such as a fraction or -1. A fraction may be a
// percentage.
template <class T>
T parse_count(std::string_view flag, std::string_view text, Bounds bounds) {
    if constexpr (std::is_floating_point_v<T>) {
        if (text.ends_with('%'))
            return parse_number<T>(flag, text.substr(0, text.size() - 1), {0, 99}, " That is in percent.") /
                   100;
    }
    const double amount = read_amount(text), whole = std::round(amount);
    const bool is_whole = std::abs(amount - whole) < 1e-15 * amount;  // 1.1M is off by a rounding
    if (is_whole && whole >= bounds.low && whole <= bounds.high) return static_cast<T>(whole);
    return parse_number<T>(flag, text, bounds, " A count may be written as 80K, 20M or 2.5B.");
}

// The shortest text that parses back to the same value.
template <class T>
std::string number_text(T value) {
    std::array<char, 32> text{};
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

inline size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<size_t> costs(b.size() + 1);
    std::iota(costs.begin(), costs.end(), 0);
    for (const char letter : a) {
        size_t diagonal = costs[0]++;
        for (size_t j = 1; j <= b.size(); ++j) {
            const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
            diagonal = std::exchange(costs[j], std::min({costs[j] + 1, costs[j - 1] + 1, replaced}));
        }
    }
    return costs.back();
}

inline void require_value(std::string_view flag, const std::string& value) {
    if (value.empty()) refuse("{} was given an empty value. Is a shell variable unset?", flag);
}

// What help and shell completions say of an option.
struct OptionInfo {
    std::string short_name;
    std::string long_name;
    std::string placeholder;  // empty: it takes no value
    std::string help;         // a sentence, without its capital and its full stop
    std::string section;
};

// Names are written "-l --learning-rate", or "--seed". A variable may be a std::optional, whose help then
// says what happens without the flag. The variables must outlive the table.
class OptionTable {
    template <class T>
    struct Bare : std::type_identity<T> {};
    template <class T>
    struct Bare<std::optional<T>> : std::type_identity<T> {};

public:
    using Parser = std::function<void(std::string_view flag, const std::string& value)>;
    using Printer = std::function<std::optional<std::string>()>;

    OptionTable() = default;
    OptionTable(const OptionTable&) = delete;  // a copy would set the original's variables
    OptionTable& operator=(const OptionTable&) = delete;

    // A heading in the help, above the options listed next.
    void section(std::string title) { section_ = std::move(title); }

    // For a value with a syntax of its own. `parse` must accept what `print` gives.
    void custom(std::string_view names, std::string placeholder, std::string help, Parser parse,
                Printer print) {
        const size_t space = names.find(' ');
        const bool has_short = space != std::string_view::npos;
        if (const std::optional<std::string> value = print(); value && !placeholder.empty()) {
            help += fmt::format(" (default {})", *value);
        }
        options_.push_back({{.short_name = std::string(has_short ? names.substr(0, space) : ""),
                             .long_name = std::string(has_short ? names.substr(space + 1) : names),
                             .placeholder = std::move(placeholder),
                             .help = std::move(help),
                             .section = section_},
                            std::move(parse),
                            std::move(print)});
    }

    template <class T>
    void number(std::string_view names, T& variable, Bounds bounds, std::string help) {
        numeric(names, variable, std::move(help), [bounds](std::string_view flag, std::string_view value) {
            return parse_number<typename Bare<T>::type>(flag, value, bounds);
        });
    }

    // For a count of tokens. Not for a model's sizes, where 8K would be taken to mean 8192.
    template <class T>
    void count(std::string_view names, T& variable, Bounds bounds, std::string help) {
        numeric(names, variable, std::move(help), [bounds](std::string_view flag, std::string_view value) {
            return parse_count<typename Bare<T>::type>(flag, value, bounds);
        });
    }

    template <class T>
    void text(std::string_view names, std::string placeholder, T& variable, std::string help) {
        custom(
            names, std::move(placeholder), std::move(help),
            [&variable](std::string_view flag, const std::string& value) {
                require_value(flag, value);
                variable = value;
            },
            printer(variable, [](const std::string& value) {
                return value.empty() ? std::nullopt : std::optional(value);
            }));
        options_.back().takes_text = true;
    }

    // Unlike a name, it may be empty.
    template <class T>
    void free_text(std::string_view names, T& variable, std::string help) {
        custom(
            names, "TEXT", std::move(help),
            [&variable](std::string_view /*flag*/, const std::string& value) { variable = value; },
            [&variable] { return variable == T() ? std::nullopt : std::optional<std::string>(variable); });
    }

    // Scripts pass any text as a prompt, so only a bare flag counts as a missing value.
    template <class T>
    void prompt(std::string_view names, T& variable, std::string help) {
        free_text(names, variable, std::move(help));
        options_.back().may_begin_with_flag = true;
    }

    template <class T>
    void choice(std::string_view names, T& variable,
                const std::vector<std::pair<std::string, typename Bare<T>::type>>& choices,
                std::string help) {
        std::string words;
        for (const auto& entry : choices) words += (words.empty() ? "" : "|") + entry.first;
        custom(
            names, words, std::move(help),
            [&variable, choices, words](std::string_view flag, const std::string& value) {
                const auto found = std::ranges::find(choices, value, [](const auto& c) { return c.first; });
                if (found == choices.end()) refuse("{} needs one of {}, not '{}'.", flag, words, value);
                variable = found->second;
            },
            printer(variable, [choices](const auto& value) {
                return std::ranges::find(choices, value, [](const auto& c) { return c.second; })->first;
            }));
    }

    // Takes 0 or 1, as llm.c's switches do.
    template <class T>
    void toggle(std::string_view names, T& variable, std::string help) {
        choice(names, variable, {{"0", false}, {"1", true}}, std::move(help));
    }

    // Takes no value. (`--name=0` turns it off again.)
    template <class T>
    void flag(std::string_view names, T& variable, std::string help) {
        toggle(names, variable, help);
        options_.back().placeholder.clear();
        options_.back().help = std::move(help);
    }

    // Sets the variables, and returns the arguments that are not options.
    // Of a repeated flag, the last counts.
    std::vector<std::string> parse(Arguments arguments) {
        std::vector<std::string> others;
        for (size_t i = 0; i < arguments.size(); ++i) {
            const std::string& argument = arguments[i];
            if (argument.size() < 2 || argument[0] != '-') {
                others.push_back(argument);
                continue;
            }
            const std::string flag = flag_in(argument);
            Option& option = options_[index_of(flag)];
            if (option.given) option.earlier_values.push_back(option.print().value_or(""));
            option.given = true;
            if (flag != argument) {
                option.parse(flag, argument.substr(flag.size() + 1));
            } else if (option.placeholder.empty()) {
                option.parse(flag, "1");
            } else if (i + 1 == arguments.size() ||
                       names_option(option.may_begin_with_flag ? arguments[i + 1]
                                                               : flag_in(arguments[i + 1]))) {
                const bool may_be_text = i + 1 < arguments.size() && option.placeholder == "TEXT";
                refuse("{} needs a value: {} {}.{}", flag, flag, option.placeholder,
                       may_be_text
                           ? fmt::format(" A text that begins with a flag goes after {}=.", option.long_name)
                           : "");
            } else {
                option.parse(flag, arguments[++i]);
            }
        }
        return others;
    }

    // Without the value of --name=value.
    static std::string flag_in(const std::string& word) {
        return word.starts_with("--") ? word.substr(0, word.find('=')) : word;
    }

    bool names_option(std::string_view word) const {
        return std::ranges::any_of(options_, [&](const Option& option) { return option.is_named(word); });
    }

    // These four take either name of a flag, and refuse an unknown one.
    bool given(std::string_view flag) const { return options_[index_of(flag)].given; }
    bool takes_text(std::string_view flag) const { return options_[index_of(flag)].takes_text; }
    const std::string& long_name(std::string_view flag) const { return options_[index_of(flag)].long_name; }
    const std::string& placeholder(std::string_view flag) const {
        return options_[index_of(flag)].placeholder;
    }

    // Other values that a repeated flag had before its last.
    std::vector<std::string> replaced_values(std::string_view flag) const {
        const auto option = std::ranges::find_if(options_, [&](const Option& o) { return o.is_named(flag); });
        if (option == options_.end()) return {};
        std::vector<std::string> values = option->earlier_values;
        std::erase(values, option->print().value_or(""));
        return values;
    }

    // By their long names.
    std::set<std::string> given_flags() const {
        std::set<std::string> flags;
        for (const Option& option : options_) {
            if (option.given) flags.insert(option.long_name);
        }
        return flags;
    }

    // Sets an option that was not given, as if this were its default.
    void set_default(std::string_view flag, const std::string& value) {
        const Option& option = options_[index_of(flag)];
        if (!option.given) option.parse(flag, value);
    }

    // Each option that has a value, by its long name.
    std::map<std::string, std::string> values() const {
        std::map<std::string, std::string> result;
        for (const Option& option : options_) {
            if (const std::optional<std::string> value = option.print()) result[option.long_name] = *value;
        }
        return result;
    }

    std::vector<OptionInfo> listing() const { return {options_.begin(), options_.end()}; }

private:
    struct Option : OptionInfo {
        Parser parse;
        Printer print;
        bool takes_text = false;  // such as a path or a name
        bool may_begin_with_flag = false;
        bool given = false;
        std::vector<std::string> earlier_values;  // if it was repeated

        bool is_named(std::string_view flag) const {
            return !flag.empty() && (flag == short_name || flag == long_name);
        }
    };

    template <class T, class Read>
    void numeric(std::string_view names, T& variable, std::string help, Read read) {
        using Number = typename Bare<T>::type;
        custom(
            names, std::is_integral_v<Number> ? "N" : "X", std::move(help),
            [&variable, read](std::string_view flag, const std::string& value) {
                variable = read(flag, value);
            },
            printer(variable, number_text<Number>));
    }

    template <class T, class ToText>
    static Printer printer(const T& variable, ToText to_text) {
        return [&variable, to_text]() -> std::optional<std::string> {
            const std::optional<typename Bare<T>::type> value = variable;
            if (!value) return std::nullopt;
            return to_text(*value);
        };
    }

    size_t index_of(std::string_view flag) const {
        std::string_view nearest;
        size_t least = std::numeric_limits<size_t>::max();
        for (size_t i = 0; i < options_.size(); ++i) {
            if (options_[i].is_named(flag)) return i;
            for (const std::string_view name :
                 {std::string_view(options_[i].short_name), std::string_view(options_[i].long_name)}) {
                // The start of a name ("--learning") is as near as a slip of one letter.
                const bool started = flag.size() > 4 && name.starts_with(flag);
                const size_t distance = started ? 1 : edit_distance(flag, name);
                if (name.empty() || distance >= least) continue;
                least = distance;
                nearest = name;
            }
        }
        if (const size_t end = flag.find_first_of("=0123456789");
            end != flag.npos && names_option(flag.substr(0, end)))
            refuse("unknown flag {}. Write it as {}{}{}.", flag, flag.substr(0, end),
                   flag.starts_with("--") ? '=' : ' ',
                   without_prefix(std::string_view(flag).substr(end), "="));
        const size_t letters = flag.size() - std::ranges::count(flag, '-');
        refuse("unknown flag {}. {} --help all lists them.", flag,
               3 * least <= letters ? fmt::format("Did you mean {}?", nearest)
                                    : "This command has none like it.");
    }

    std::vector<Option> options_;
    std::string section_;
};

}  // namespace llmc
