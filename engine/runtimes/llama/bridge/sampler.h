// Choosing the next token.
#pragma once

#include "sampling.h"

#include <atomic>
#include <memory>
#include <string>
#include <vector>

struct kw_sampler {
    common_sampler_ptr sampler;
    int                vocabulary_size;
    // How many of the highest logits are sure to hold every token that the chain could choose;
    // 0 where it must see them all.
    size_t shortlist;
    // The tokens that end a reply, and for how many more tokens they are ruled out.
    std::vector<llama_token> endings;
    int64_t                  too_early;

    std::vector<llama_token_data> shortlisted;  // what the chain left of the last shortlist

    // Seconds that its grammar may still take, in all the replies that follow it.
    std::shared_ptr<std::atomic<double>> credit;
    std::string                          failure;

    // Samples a token and accepts it, which advances the penalties and the grammar. If `listed`,
    // there are only that many logits, followed by their tokens. Gives LLAMA_TOKEN_NULL on a failure.
    llama_token sample(const float * logits, int listed) noexcept;

    bool is_ending(llama_token token) const;
};
