// Chat templates: rendering a conversation, and parsing the reply to it.
#include "bridge.h"

#include "chat.h"
#include "json-schema-to-grammar.h"
#include "llama-cpp.h"

// The control and user-defined tokens, which the tokenizer matches whole, as [id, text, is control].
KW_API const char * kw_special_tokens(const llama_vocab * vocabulary) {
    return guarded([&] {
        auto tokens = common_json::array();
        for (llama_token token = 0; token < llama_vocab_n_tokens(vocabulary); token++) {
            const auto attributes = llama_vocab_get_attr(vocabulary, token);
            const bool control    = attributes & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN);
            if (control || (attributes & LLAMA_TOKEN_ATTR_USER_DEFINED)) {
                tokens.push_back(common_json::array({ token, llama_vocab_get_text(vocabulary, token), control }));
            }
        }
        return hand_over(tokens.dump_safe());
    });
}

KW_API common_chat_templates * kw_templates_new(const llama_model * model, const char * source) {
    return guarded([&] { return common_chat_templates_init(model, source).release(); });
}

KW_API const char * kw_templates_source(const common_chat_templates * templates) {
    return hand_over(common_chat_templates_source(templates) + common_chat_templates_source(templates, "tool_use"));
}

KW_API common_chat_session * kw_chat_new(const common_chat_templates * templates, const llama_vocab * vocabulary,
                                         const char * request_json) {
    return guarded([&] {
        effort     limit(10, "rendering it takes too long");
        const auto request = common_json::parse(request_json);

        common_chat_templates_inputs inputs;
        inputs.messages            = common_chat_msgs_parse_oaicompat(request.at("messages"));
        inputs.tools               = common_chat_tools_parse_oaicompat(request.at("tools"));
        inputs.tool_choice         = common_chat_tool_choice_parse_oaicompat(request.at("tool_choice"));
        inputs.parallel_tool_calls = request.at("parallel_tool_calls").get<bool>();
        inputs.json_schema         = request.at("json_schema").get<std::string>();
        inputs.enable_thinking     = request.at("thinking").get<bool>();
        inputs.reasoning_format    =
            request.at("split_reasoning").get<bool>() ? COMMON_REASONING_FORMAT_DEEPSEEK : COMMON_REASONING_FORMAT_NONE;
        if (request.at("continue_final_message").get<bool>()) {
            inputs.continue_final_message = COMMON_CHAT_CONTINUATION_AUTO;
        }
        for (const auto & [name, value] : request.at("template_kwargs").items()) {
            inputs.chat_template_kwargs[name] = value.dump();
        }
        jinja::fixed_time = request.at("now").get<int64_t>();
        return new common_chat_session(templates, vocabulary, inputs);
    });
}

KW_API void kw_chat_free(common_chat_session * chat) {
    delete chat;
}

KW_API const char * kw_chat_describe(const common_chat_session * chat) {
    return guarded([&] {
        common_params_sampling sampling;
        chat->apply_sampling(sampling);
        auto preserved = common_json::array();
        for (const llama_token token : sampling.preserved_tokens) {
            preserved.push_back(token);
        }
        return hand_over(common_json({
            { "prompt", chat->prompt().str() },
            { "generation_prompt", chat->generation_prompt() },
            { "thinking_start", chat->thinking_start_tag() },
            { "thinking_ends", chat->thinking_end_tags() },
            { "stops", chat->additional_stops() },
            { "preserved_tokens", preserved },
            { "constrained", !chat->grammar().empty() && !sampling.grammar_lazy },
        }).dump_safe());
    });
}

KW_API const char * kw_chat_grammar(const common_chat_session * chat) {
    return guarded([&] { return hand_over(common_json::make(chat->grammar()).dump_safe()); });
}

// Takes the reply's next [text, token] pieces, and gives the whole reply as parsed so far.
KW_API const char * kw_chat_parse(common_chat_session * chat, const char * pieces_json, bool last) {
    return guarded([&] {
        const auto        pieces = common_json::parse(pieces_json);
        common_chat_input input;
        for (const auto & piece : pieces) {
            input.append(piece.at(size_t(0)).get<std::string>(), piece.at(size_t(1)).get<int>());
        }
        const auto & message = last ? chat->finish(input) : input.empty() ? chat->msg() : chat->feed(input);

        auto calls = common_json::array();
        for (const auto & call : message.tool_calls) {
            calls.push_back(common_json::array({ call.name, call.arguments }));
        }
        return hand_over(common_json::array({ message.reasoning_content, message.content, calls }).dump_safe());
    });
}

KW_API const char * kw_schema_grammar(const char * schema_json) {
    return guarded([&] {
        effort limit(1, "the schema takes too long to compile");
        return hand_over(common_json::make(json_schema_to_grammar(common_json::parse(schema_json))).dump_safe());
    });
}

// Whether its grammar compiles, and so quickly that it is no burden in each request.
KW_API bool kw_schema_compiles(const llama_vocab * vocabulary, const char * schema_json) {
    return guarded([&] {
        effort     limit(0.2, "");
        const auto grammar = json_schema_to_grammar(common_json::parse(schema_json));
        return llama_sampler_ptr(llama_sampler_init_grammar(vocabulary, grammar.c_str(), "root")) != nullptr;
    });
}
