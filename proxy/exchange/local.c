/* What the proxy answers itself: CONNECT, http://coatcheck.internal/, and SDKs' token requests. */
#include <stdio.h>
#include <string.h>

#include "proxy/exchange/internal.h"
#include "tokenizer/base/json_writer.h"

enum {
    PAGE_MAX = 1024 * 1024,
    TOKEN_LIFETIME_S = 60 * 60,
};

/* Any name gets its tunnel, because no client shows the body of a refused CONNECT. */
static enum step open_tunnel(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    bool keeps_fields = exchange->services->open_key != NULL;
    struct http_head *fields = keeps_fields ? http_copy_fields(request->head) : NULL;
    if ((keeps_fields && !fields) ||
        !client_open_tunnel(exchange->client, &request->destination,
                            http_value(request->head, SLICE("Proxy-Authorization")))) {
        http_head_free(&fields);
        return stop_without_memory(exchange);
    }
    exchange->client->tunnel->fields = fields;
    const struct http_head head = {.status = 200, .phrase = SLICE("Connection established")};
    channel_send_head(exchange->client_channel, &head);
    channel_send_end(exchange->client_channel, NULL);
    exchange->log.id[0] = '\0';
    return STEP_REPLIED;
}

static void append_list(struct buffer *page, const char *lead, const struct text_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        buffer_printf(page, "%s%s", i ? ", " : lead, list->items[i]);
}

static void append_secrets(struct buffer *page, const struct snapshot *snapshot,
                           const struct agent_record *agent)
{
    buffer_append_text(page, "\nSend these variables' values as you would send the real keys:\n");
    size_t before = buffer_length(page);
    for (size_t i = 0; i < agent->secrets.count; i++) {
        const struct secret_record *secret =
            snapshot_secret(snapshot, slice_of(agent->secrets.items[i]));
        if (secret->guard_only)
            continue;
        buffer_printf(page, "  %s", secret->env);
        append_list(page, " to ", &secret->hosts);
        append_list(page, " in ", &secret->slots);
        append_list(page, " with ", &secret->methods);
        append_list(page, " only for ", &secret->actions);
        buffer_append_byte(page, '\n');
    }
    if (buffer_length(page) == before)
        buffer_append_text(page, "  (none)\n");
}

static void append_rule(void *page, const struct rule_record *rule)
{
    buffer_printf(page, "  %s %s", rule_action_name(rule->action), rule->pattern);
    append_list(page, " with ", &rule->methods);
    append_list(page, " only for ", &rule->actions);
    buffer_append_byte(page, '\n');
}

static void append_rules(struct buffer *page, const struct snapshot *snapshot,
                         const struct agent *agent)
{
    buffer_printf(page,
                  "\nRules (deny wins, ask waits for a person, and what no line allows %s):\n",
                  agent_record_of(agent)->ask_unlisted ? "waits too" : "is refused");
    size_t before = buffer_length(page);
    snapshot_each_rule(snapshot, agent, append_rule, page);
    if (buffer_length(page) == before)
        buffer_append_text(page, "  (none)\n");
}

static void append_limit(struct buffer *page, const struct text_list *actions)
{
    append_list(page, "\nWithin their families, you are limited to these actions: ", actions);
    if (actions->count)
        buffer_append_byte(page, '\n');
}

/* False if there is no such page. */
static bool write_page(struct exchange *exchange, struct slice path, struct buffer *page)
{
    const struct request *request = &exchange->request;
    if (slice_equal(path, SLICE("/ca.pem"))) {
        SCOPED(ipc_request_free) struct ipc_request *pem = ipc_request_new(IPC_CA_PEM);
        if (ipc_call(exchange->services->ipc, pem))
            buffer_append(page, buffer_view(&pem->certificate.bytes));
        else
            page->failed = true;
    } else if (slice_equal(path, SLICE("/why"))) {
        account_recall(exchange->client->account, page);
        if (!buffer_length(page))
            buffer_append_text(page, "Nothing has been refused lately.\n");
    } else if (slice_equal(path, SLICE("/"))) {
        buffer_printf(page, "This is coatcheck, and you are the agent %s.\n", request->agent_name);
        append_secrets(page, exchange_policy(exchange), agent_record_of(request->agent));
        append_rules(page, exchange_policy(exchange), request->agent);
        append_limit(page, &agent_record_of(request->agent)->actions);
        if (request->agent->run_actions)
            append_limit(page, request->agent->run_actions);
        buffer_append_text(page, "\n/why has your latest refusals, and /ca.pem the CA to trust.\n");
    } else {
        return false;
    }
    return true;
}

static enum step serve_page(struct exchange *exchange)
{
    struct slice target = exchange->request.target;
    struct reply reply = {.status = 200, .phrase = "OK", .type = "text/plain; charset=utf-8"};
    SCOPED(buffer_release) struct buffer page = BUFFER_UP_TO(PAGE_MAX);
    if (!write_page(exchange, slice_cut(&target, '?'), &page)) {
        reply.status = 404;
        reply.phrase = "Not Found";
        buffer_append_text(&page, "The pages here are /, /why and /ca.pem.\n");
    }
    if (page.failed)
        return stop_without_memory(exchange);

    reply.body = buffer_view(&page);
    (void)snprintf(exchange->decision.rule, sizeof exchange->decision.rule, "internal");
    return exchange_reply(exchange, &reply);
}

static enum step answer_locally(struct exchange *exchange)
{
    if (exchange->request.question.kind == REQUEST_TUNNEL)
        return STEP_NEXT;
    if (request_has_method(exchange, "CONNECT"))
        return open_tunnel(exchange);
    bool is_own = strcmp(exchange->request.destination.host.name, OWN_HOST_NAME) == 0;
    return is_own ? serve_page(exchange) : STEP_NEXT;
}

const struct stage local_stage = {.run = answer_locally};

/* The SDK gets the placeholder as its token, and the real one is minted when it uses that. */
static enum step reply_with_token(struct exchange *exchange)
{
    const struct secret_record *secret = exchange->decision.grant.token_reply_for;
    if (!secret)
        return STEP_NEXT;
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(2 * (size_t)SECRET_LENGTH_MAX);
    struct json_writer json = {.out = &body};
    json_open(&json, NULL, '{');
    json_string(&json, "access_token", secret->placeholder);
    json_string(&json, "token_type", "Bearer");
    json_number(&json, "expires_in", TOKEN_LIFETIME_S);
    json_close(&json, '}');
    if (body.failed)
        return stop_without_memory(exchange);
    return exchange_reply(
        exchange, &(struct reply){200, "OK", "application/json", .body = buffer_view(&body)});
}

const struct stage token_reply_stage = {.run = reply_with_token};
