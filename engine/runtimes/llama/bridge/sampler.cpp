// Choosing the next token.
#include "bridge.h"

#include "chat.h"
#include "sampling.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

struct kw_sampler {
    common_sampler_ptr sampler;
    int                vocabulary_size;
    // How many of the highest logits are sure to hold every token that the chain could choose;
    // 0 where it must see them all.
    size_t shortlist;
    // The tokens that end a reply, and for how many more tokens they are ruled out.
    std::vector<llama_token> endings;
    int64_t                  too_early;
};

namespace {

constexpr size_t longest_shortlist = 512;

constexpr int block = 32;

// Almost no block holds a candidate. A GPU's logits are not in any cache yet, hence the prefetch.
bool any_above(const float * logits, float floor) {
    using floats = float __attribute__((vector_size(16), aligned(4), may_alias));
    using flags  = int __attribute__((vector_size(16)));
    __builtin_prefetch(logits + 1024);
    __builtin_prefetch(logits + 1040);
    flags above = {};
#pragma GCC unroll 8
    for (int i = 0; i < block; i += 4) {
        above |= *reinterpret_cast<const floats *>(logits + i) > floor;
    }
    return above[0] | above[1] | above[2] | above[3];
}

// The `count` highest logits, highest first, without making a list of the whole vocabulary.
std::vector<llama_token_data> highest(const float * logits, int size, size_t count) {
    const auto higher = [](const auto & a, const auto & b) { return a.logit != b.logit ? a.logit > b.logit : a.id < b.id; };

    std::vector<llama_token_data> best;
    float                         floor = -INFINITY;
    for (int start = 0; start < size; start += block) {
        const int end = std::min(size, start + block);
        if (end - start == block && !any_above(logits + start, floor)) {
            continue;
        }
        for (int token = start; token < end; token++) {
            if (logits[token] > floor) {
                best.push_back({ token, logits[token], 0 });
            }
        }
        if (best.size() > 2 * count) {
            std::nth_element(best.begin(), best.begin() + count - 1, best.end(), higher);
            best.resize(count);
            floor = best.back().logit;
        }
    }
    std::sort(best.begin(), best.end(), higher);
    best.resize(std::min(count, best.size()));
    return best;
}

size_t shortlist_size(const common_params_sampling & params, const llama_vocab * vocabulary, bool reordered) {
    const bool raises = params.penalty_repeat < 1 || params.penalty_freq < 0 || params.penalty_present < 0;
    const bool lowers = params.penalty_repeat > 1 || params.penalty_freq > 0 || params.penalty_present > 0;
    // These look at tokens that top_k would have dropped, or run in an order of the request's own.
    const bool sees_all = params.dry_multiplier != 0 || params.top_n_sigma > 0 || params.mirostat != 0 || reordered;
    if (params.top_k <= 0 || raises || sees_all || !params.logit_bias.empty() || !params.grammar.empty() ||
        params.reasoning_budget_tokens >= 0) {
        return 0;
    }
    int suppressed = 0;
    llama_vocab_get_suppress_tokens(vocabulary, &suppressed);
    const size_t size = size_t(params.top_k) + suppressed + (lowers ? params.penalty_last_n : 0);
    return size <= longest_shortlist ? size : 0;
}

// A token for each printable ASCII character. A process holds one model.
const std::map<llama_token, char> & letters(const llama_vocab * vocabulary) {
    static const auto found = [&] {
        std::map<llama_token, char> tokens;
        for (llama_token token = 0; token < llama_vocab_n_tokens(vocabulary); token++) {
            const auto piece = common_token_to_piece(vocabulary, token, false);
            if (piece.size() == 1 && piece[0] >= ' ' && piece[0] <= '~') {
                tokens[token] = piece[0];
            }
        }
        return tokens;
    }();
    return found;
}

// The only character that the grammar allows next, and its token; zero if there is a real choice.
// Where the choice is between a space and one other character, `spaced` picks the space.
std::pair<char, llama_token> only_letter(llama_sampler * grammar, const llama_vocab * vocabulary, bool spaced) {
    std::vector<llama_token_data> tried;
    for (const auto & [token, letter] : letters(vocabulary)) {
        tried.push_back({ token, 0, 0 });
    }
    llama_token_data_array candidates = { tried.data(), tried.size(), -1, false };
    llama_sampler_apply(grammar, &candidates);
    std::map<char, llama_token> allowed;
    for (const auto & candidate : tried) {
        if (candidate.logit == 0) {
            allowed[letters(vocabulary).at(candidate.id)] = candidate.id;
        }
    }
    if (allowed.size() == 2 && !spaced) {
        allowed.erase(' ');
    }
    const bool forced = allowed.size() == 1 || (allowed.size() == 2 && allowed.count(' '));
    return forced ? std::pair<char, llama_token>(*allowed.begin()) : std::pair<char, llama_token>();
}

template <typename T> void take(const common_json & options, const char * name, T & value) {
    value = options.value(name, value);
}

}  // namespace

// `chat` supplies the grammar and the reasoning tags, and is null for a raw prompt.
KW_API kw_sampler * kw_sampler_new(const llama_model * model, const common_chat_session * chat, const char * options_json) {
    return guarded([&] {
        const auto options    = common_json::parse(options_json);
        const auto vocabulary = llama_model_get_vocab(model);

        common_params_sampling params;
        params.no_perf = true;
        params.seed    = options.value<int64_t>("seed", params.seed);
        take(options, "temperature", params.temp);
        take(options, "top_k", params.top_k);
        take(options, "top_p", params.top_p);
        take(options, "min_p", params.min_p);
        take(options, "typical_p", params.typ_p);
        take(options, "repeat_penalty", params.penalty_repeat);
        take(options, "repeat_last_n", params.penalty_last_n);
        take(options, "presence_penalty", params.penalty_present);
        take(options, "frequency_penalty", params.penalty_freq);
        take(options, "thinking_budget", params.reasoning_budget_tokens);
        take(options, "dry_multiplier", params.dry_multiplier);
        take(options, "dry_base", params.dry_base);
        take(options, "dry_allowed_length", params.dry_allowed_length);
        take(options, "dry_penalty_last_n", params.dry_penalty_last_n);
        take(options, "dry_sequence_breakers", params.dry_sequence_breakers);
        take(options, "xtc_probability", params.xtc_probability);
        take(options, "xtc_threshold", params.xtc_threshold);
        take(options, "mirostat", params.mirostat);
        take(options, "mirostat_tau", params.mirostat_tau);
        take(options, "mirostat_eta", params.mirostat_eta);
        take(options, "dynatemp_range", params.dynatemp_range);
        take(options, "dynatemp_exponent", params.dynatemp_exponent);
        take(options, "top_n_sigma", params.top_n_sigma);
        take(options, "adaptive_target", params.adaptive_target);
        take(options, "adaptive_decay", params.adaptive_decay);
        take(options, "min_keep", params.min_keep);
        const bool reordered = options.contains("samplers");
        if (reordered) {
            params.samplers = common_sampler_types_from_names(options.at("samplers").get<std::vector<std::string>>());
        } else if (params.adaptive_target >= 0) {
            params.samplers.push_back(COMMON_SAMPLER_TYPE_ADAPTIVE_P);
        }
        for (const auto & bias : options.at("logit_bias")) {
            params.logit_bias.push_back({ bias.at(size_t(0)).get<int>(), bias.at(size_t(1)).get<float>() });
        }
        if (chat) {
            chat->apply_sampling(params);
            params.reasoning_budget_start = common_tokenize(vocabulary, chat->thinking_start_tag(), false, true);
            for (const auto & tag : chat->thinking_end_tags()) {
                params.reasoning_budget_end.push_back(common_tokenize(vocabulary, tag, false, true));
            }
            if (!params.reasoning_budget_end.empty()) {
                params.reasoning_budget_forced = params.reasoning_budget_end.front();
            }
        }
        if (options.contains("grammar")) {
            params.grammar      = { COMMON_GRAMMAR_TYPE_USER, options.at("grammar").get<std::string>() };
            params.grammar_lazy = options.contains("trigger");
            if (params.grammar_lazy) {
                params.grammar_triggers = { { COMMON_GRAMMAR_TRIGGER_TYPE_WORD, options.at("trigger").get<std::string>() } };
            }
        } else {
            take(options, "chat_grammar", params.grammar.grammar);
        }

        common_sampler_ptr sampler(common_sampler_init(model, params));
        for (const auto & token : options.at("prompt_end")) {
            common_sampler_accept(sampler.get(), token.get<int>(), false);
        }
        const auto               too_early = options.at("min_tokens").get<int64_t>();
        std::vector<llama_token> endings;
        for (const auto & token : options.at("stop_tokens")) {
            endings.push_back(token.get<int>());
        }
        const int size = llama_vocab_n_tokens(vocabulary);
        for (llama_token token = 0; too_early > 0 && token < size; token++) {
            if (llama_vocab_is_eog(vocabulary, token)) {
                endings.push_back(token);
            }
        }
        return new kw_sampler{ std::move(sampler), size, shortlist_size(params, vocabulary, reordered),
                               std::move(endings), too_early };
    });
}

KW_API void kw_sampler_free(kw_sampler * sampler) {
    delete sampler;
}

KW_API int kw_sampler_shortlist(const kw_sampler * sampler) {
    return int(sampler->shortlist);
}

// Samples a token and accepts it, which advances the penalties and the grammar.
KW_API bool kw_sample_logits(kw_sampler * self, const float * logits, llama_token * token) {
    return guarded([&] {
        std::vector<float> unending;
        if (self->too_early-- > 0) {
            unending.assign(logits, logits + self->vocabulary_size);
            for (const llama_token ending : self->endings) {
                unending[ending] = -INFINITY;
            }
            logits = unending.data();
        }
        if (self->shortlist) {
            auto best = highest(logits, self->vocabulary_size, self->shortlist);
            if (best.empty()) {
                throw std::runtime_error("the model's output is not a number");
            }
            llama_token_data_array candidates = { best.data(), best.size(), -1, false };
            llama_sampler_apply(common_sampler_get(self->sampler.get()), &candidates);
            *token = candidates.data[candidates.selected].id;
        } else {
            *token = common_sampler_sample_logits(self->sampler.get(), logits, self->vocabulary_size);
        }
        common_sampler_accept(self->sampler.get(), *token, true);
        return true;
    });
}

// The ASCII text that the grammar leaves no choice about, as JSON. Where only white space is free,
// this guesses the usual: one space after a colon or a comma.
KW_API const char * kw_forced_text(const kw_sampler * self, const llama_vocab * vocabulary) {
    return guarded([&] {
        constexpr size_t  longest = 64;
        std::string       text;
        llama_sampler *   grammar = common_sampler_get_grammar(self->sampler.get());
        llama_sampler_ptr ahead;
        const auto        said    = common_token_to_piece(vocabulary, common_sampler_last(self->sampler.get()));
        char              last    = said.empty() ? 0 : said.back();
        while (grammar && text.size() < longest) {
            const auto [letter, token] = only_letter(grammar, vocabulary, last == ':' || last == ',');
            if (!letter) {
                break;
            }
            if (!ahead) {
                ahead.reset(grammar = llama_sampler_clone(grammar));
            }
            llama_sampler_accept(grammar, token);
            text += last = letter;
        }
        return hand_over(common_json::make(text).dump());
    });
}

// The model's own [token, log probability] for `token`, then for the `count` likeliest.
KW_API const char * kw_log_probabilities(const kw_sampler * self, const float * logits, llama_token token, int count) {
    return guarded([&] {
        const float  top   = *std::max_element(logits, logits + self->vocabulary_size);
        const double total = std::accumulate(logits, logits + self->vocabulary_size, 0.0,
                                             [&](double sum, float logit) { return sum + std::exp(logit - top); });
        auto       result = common_json::array();
        const auto report = [&](llama_token id) {
            constexpr double impossible = -9999;  // JSON has no infinity
            result.push_back(common_json::array({ id, std::max(impossible, logits[id] - top - std::log(total)) }));
        };
        report(token);
        if (count > 0) {
            for (const auto & candidate : highest(logits, self->vocabulary_size, count)) {
                report(candidate.id);
            }
        }
        return hand_over(result.dump());
    });
}
