/* Requests of the log, put to a policy again. The log has no headers and no bodies. */
#pragma once

#include "proxy/audit/files/query.h"
#include "proxy/policy/eval/decide.h"

/* It borrows from its record. */
struct past_request {
    const cJSON *record;
    struct slice agent, method, target;
    struct request_methods methods; /* with those that it counted as */
    struct destination destination;
    struct action_span actions; /* a fetch is of anything at its host, since the log has no URL */
    const struct text_list *secrets; /* those that it carried, or that its refusal was about */
    bool is_fetch;                   /* a provider's, which has no record of its own */
    bool is_lookup;                  /* a DNS query, which stands here as a GET by HTTPS */
};

/* One that returns false, having set the error, ends the walk. */
typedef bool past_visitor(void *context, const struct past_request *request, struct error *error);

/* Those that name an agent and a host, oldest first. This thread must hold no transaction. */
MUST_CHECK bool past_each(const struct home *home, struct audit_query query, past_visitor *visit,
                          void *context, struct error *error);

struct policy_request past_question(const struct past_request *request);
bool past_has_reason(const struct past_request *request, enum reason reason);
