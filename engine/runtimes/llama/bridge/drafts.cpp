// llama.cpp's drafters: a smaller model, or a multi-token prediction (MTP) head.
#include "bridge.h"

#include "speculative.h"

namespace {

// The target's last step for one sequence, which an MTP head may have to take back.
struct last_step {
    llama_pos            start = 0;
    int                  count = 0;
    std::vector<uint8_t> state_before;
    bool                 has_drafted = false;  // llama.cpp is told of acceptance only after that
};

constexpr float least_confidence = 0.4f;  // a draft ends before a token that is less likely

}  // namespace

struct kw_drafter {
    common_speculative_ptr speculative;
    llama_memory_t         memory;
    common_batch           batch;
    std::vector<last_step> steps;
};

KW_API bool kw_can_draft(const llama_model * target, const llama_model * draft) {
    return common_speculative_are_compatible(target, draft);
}

KW_API kw_drafter * kw_drafter_new(llama_context * target, llama_context * draft, bool mtp, int longest) {
    return guarded([&] {
        common_params_speculative params;
        params.types         = { mtp ? COMMON_SPECULATIVE_TYPE_DRAFT_MTP : COMMON_SPECULATIVE_TYPE_DRAFT_SIMPLE };
        params.draft.ctx_tgt = target;
        params.draft.ctx_dft = draft;
        params.draft.n_max   = longest;
        params.draft.p_min   = least_confidence;
        const auto sequences = llama_n_seq_max(draft);
        return new kw_drafter{ common_speculative_ptr(common_speculative_init(params, sequences)),
                               llama_get_memory(draft), common_batch(target), std::vector<last_step>(sequences) };
    });
}

// `asks` has a sequence, a position and the token there, for each of `count` drafts. Each draft
// gets `length` places in `out`, and ends early at a -1.
KW_API bool kw_draft(kw_drafter * self, const int32_t (*asks)[3], int count, int length, int32_t * out) {
    return guarded([&] {
        const llama_tokens        unused;
        std::vector<llama_tokens> drafts(count);
        for (int i = 0; i < count; i++) {
            const auto [sequence, position, token] = asks[i];
            auto & wanted   = common_speculative_get_draft_params(self->speculative.get(), sequence);
            wanted.drafting = true;
            wanted.n_max    = length;
            wanted.pos0     = position;
            wanted.id_last  = token;
            wanted.prompt   = &unused;
            wanted.result   = &drafts[i];
        }
        common_speculative_draft(self->speculative.get());
        for (int i = 0; i < count; i++) {
            self->steps[asks[i][0]].has_drafted |= !drafts[i].empty();
            drafts[i].resize(length, LLAMA_TOKEN_NULL);
            std::copy_n(drafts[i].begin(), length, out + i * length);
        }
        return true;
    });
}

// Tells an MTP head that the target's sequence now has `length` tokens. After anything but its last
// step, or a part of it, the head starts afresh from there.
KW_API void kw_mtp_rewind(kw_drafter * self, int sequence, int length) {
    last_step & last = self->steps[sequence];
    const int   kept = length - last.start;
    if (kept == 0 && last.count > 0) {
        common_speculative_set_state(self->speculative.get(), sequence, last.state_before);
    } else if (0 < kept && kept < last.count && last.has_drafted) {
        common_speculative_accept(self->speculative.get(), sequence, kept - 1);
    }
    const bool goes_on = 0 <= kept && kept <= last.count;
    llama_memory_seq_rm(self->memory, sequence, goes_on ? length : 0, -1);
    last.start = length;
    last.count = 0;
}

// Gives an MTP head the hidden states of the target's last step, whose tokens are in `rows` as `asks`
// has them above. Each of their sequences must have been rewound to where that step began.
KW_API bool kw_mtp_follow(kw_drafter * self, const int32_t (*rows)[3], int count) {
    return guarded([&] {
        self->batch.clear();
        for (int i = 0; i < count; i++) {
            const auto [sequence, position, token] = rows[i];
            if (last_step & last = self->steps[sequence]; last.count++ == 0) {
                common_speculative_get_state(self->speculative.get(), sequence, last.state_before);
            }
            self->batch.add(token, position, sequence, true);
        }
        return common_speculative_process(self->speculative.get(), self->batch);
    });
}
