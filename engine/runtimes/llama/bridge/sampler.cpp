#include "sampler.h"

#include "bridge.h"
#include "chat.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <numeric>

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

constexpr auto higher = [](const auto & a, const auto & b) { return a.logit != b.logit ? a.logit > b.logit : a.id < b.id; };

// The `count` highest logits, highest first, without making a list of the whole vocabulary.
std::vector<llama_token_data> highest(const float * logits, int size, size_t count) {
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

// The same from a device's shortlist, which has no order.
std::vector<llama_token_data> highest_listed(const float * logits, int listed, size_t count) {
    std::vector<llama_token_data> best;
    for (int i = 0; i < listed; i++) {
        if (logits[i] > -INFINITY) {
            std::memcpy(&best.emplace_back(llama_token_data{ 0, logits[i], 0 }).id, logits + listed + i, sizeof(llama_token));
        }
    }
    std::sort(best.begin(), best.end(), higher);
    best.resize(std::min(count, best.size()));
    return best;
}

llama_token choose(kw_sampler & self, const float * logits, int listed) {
    const bool must_go_on = self.too_early-- > 0;
    if (!self.shortlist) {
        std::vector<float> unending;
        if (must_go_on) {
            unending.assign(logits, logits + self.vocabulary_size);
            for (const llama_token ending : self.endings) {
                unending[ending] = -INFINITY;
            }
        }
        return common_sampler_sample_logits(self.sampler.get(), must_go_on ? unending.data() : logits, self.vocabulary_size);
    }
    auto best = listed ? highest_listed(logits, listed, self.shortlist) : highest(logits, self.vocabulary_size, self.shortlist);
    const auto is_ruled_out = [&](const auto & candidate) { return must_go_on && self.is_ending(candidate.id); };
    best.erase(std::remove_if(best.begin(), best.end(), is_ruled_out), best.end());
    if (best.empty()) {
        throw std::runtime_error("the model's output is not a number");
    }
    llama_token_data_array candidates = { best.data(), best.size(), -1, false };
    llama_sampler_apply(common_sampler_get(self.sampler.get()), &candidates);
    self.shortlisted.assign(candidates.data, candidates.data + candidates.size);
    return candidates.data[candidates.selected].id;
}

// `banned` tokens may be among the highest.
size_t shortlist_size(const common_params_sampling & params, const llama_vocab * vocabulary, bool reordered, size_t banned) {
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
    const size_t size = size_t(params.top_k) + suppressed + banned + (lowers ? params.penalty_last_n : 0);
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

const std::vector<llama_token> & turn_endings(const llama_vocab * vocabulary) {
    static std::mutex                                             mutex;
    static std::map<const llama_vocab *, std::vector<llama_token>> found;
    const std::lock_guard                                         lock(mutex);
    const auto [tokens, is_new] = found.try_emplace(vocabulary);
    for (llama_token token = 0; is_new && token < llama_vocab_n_tokens(vocabulary); token++) {
        if (llama_vocab_is_eog(vocabulary, token)) {
            tokens->second.push_back(token);
        }
    }
    return tokens->second;
}

constexpr double most_credit = 1, earned_by_a_token = 0.15;

std::shared_ptr<std::atomic<double>> credit_of(const std::string & grammar) {
    static std::mutex                                           mutex;
    static std::map<size_t, std::weak_ptr<std::atomic<double>>> accounts;
    const std::lock_guard                                       lock(mutex);
    for (auto each = accounts.begin(); each != accounts.end();) {
        each = each->second.expired() ? accounts.erase(each) : std::next(each);
    }
    auto & account = accounts[std::hash<std::string>()(grammar)];
    auto   credit  = account.lock();
    if (!credit) {
        account = credit = std::make_shared<std::atomic<double>>(most_credit);
    }
    return credit;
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
        effort     limit(0.75, "the grammar takes too long to compile");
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
        endings.insert(endings.end(), turn_endings(vocabulary).begin(), turn_endings(vocabulary).end());
        const size_t shortlist = shortlist_size(params, vocabulary, reordered, too_early ? endings.size() : 0);
        return new kw_sampler{ std::move(sampler), llama_vocab_n_tokens(vocabulary), shortlist, std::move(endings),
                               too_early, {}, credit_of(params.grammar.grammar) };
    });
}

KW_API void kw_sampler_free(kw_sampler * sampler) {
    delete sampler;
}

KW_API int kw_sampler_shortlist(const kw_sampler * sampler) {
    return int(sampler->shortlist);
}

bool kw_sampler::is_ending(llama_token token) const {
    return std::find(endings.begin(), endings.end(), token) != endings.end();
}

llama_token kw_sampler::sample(const float * logits, int listed) noexcept {
    // Every other reply waits for this one's grammar, so it may be slow only now and then.
    effort      limit(std::max(credit->load(), 0.01), "the grammar takes too long for each token");
    llama_token token = LLAMA_TOKEN_NULL;
    try {
        const llama_token chosen = choose(*this, logits, listed);
        common_sampler_accept(sampler.get(), chosen, true);
        token = chosen;
    } catch (const std::exception & error) {
        failure = error.what();
    }
    *credit = std::clamp(*credit - limit.spent() + (token < 0 ? 0 : earned_by_a_token), 0.0, most_credit);
    return token;
}

KW_API llama_token kw_sample(kw_sampler * self, const float * logits, int listed) {
    return self->sample(logits, listed);
}

KW_API const char * kw_sampler_failure(const kw_sampler * self) {
    return self->failure.c_str();
}

// The ASCII text that the grammar leaves no choice about, as JSON. Where only white space is free,
// this guesses the usual: one space after a colon or a comma.
KW_API const char * kw_forced_text(const kw_sampler * self, const llama_vocab * vocabulary) {
    return guarded([&] {
        effort            limit(0.02, "");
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

// The same by the chances that the chain gave them, when it last chose `token`.
KW_API const char * kw_sampled_probabilities(const kw_sampler * self, llama_token token, int count) {
    return guarded([&] {
        auto left = self->shortlisted;
        if (!self->shortlist) {
            const auto candidates = common_sampler_get_candidates(self->sampler.get(), false);
            left.assign(candidates->data, candidates->data + candidates->size);
        }
        left.erase(std::remove_if(left.begin(), left.end(), [](const auto & each) { return !(each.p > 0); }), left.end());
        const auto chosen = std::find_if(left.begin(), left.end(), [&](const auto & each) { return each.id == token; });
        auto       result = common_json::array();
        result.push_back(common_json::array({ token, chosen == left.end() ? 0.0 : std::log(double(chosen->p)) }));
        const auto end = left.begin() + std::min<size_t>(count, left.size());
        std::partial_sort(left.begin(), end, left.end(), [](const auto & a, const auto & b) { return a.p > b.p; });
        for (auto each = left.begin(); each != end; ++each) {
            result.push_back(common_json::array({ each->id, std::log(double(each->p)) }));
        }
        return hand_over(result.dump());
    });
}
