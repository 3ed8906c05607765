/* What never goes to an origin: CONNECT, and the pages of http://coatcheck.internal/. */
#include <stdio.h>
#include <string.h>

#include "proxy/exchange/internal.h"
#include "proxy/exchange/reply.h"

enum {
    PAGE_MAX = 1024 * 1024
};

bool local_answers(const struct request *request)
{
    if (request->question.kind == REQUEST_TUNNEL)
        return false;
    return request_is_connect(request) ||
           strcmp(request->destination.host.name, OWN_HOST_NAME) == 0;
}

/* Any name gets its tunnel, because no client shows the body of a refused CONNECT. */
static enum stage open_tunnel(struct exchange *exchange)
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
    exchange->trail.id[0] = '\0';
    return STAGE_DONE;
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
        buffer_append_byte(page, '\n');
    }
    if (buffer_length(page) == before)
        buffer_append_text(page, "  (none)\n");
}

static void append_rules(struct buffer *page, const struct snapshot *snapshot,
                         const struct agent_record *agent)
{
    buffer_printf(page,
                  "\nRules (deny wins, ask waits for a person, and what no line allows %s):\n",
                  agent->ask_unlisted ? "waits too" : "is refused");
    size_t before = buffer_length(page);
    const struct rule_records *rules = snapshot_rules(snapshot);
    for (size_t i = 0; i < rules->count; i++) {
        const struct rule_record *rule = &rules->items[i];
        if (rule->agent && strcmp(rule->agent, agent->record.name) != 0)
            continue;
        buffer_printf(page, "  %s %s", rule_action_name(rule->action), rule->pattern);
        append_list(page, " with ", &rule->methods);
        buffer_append_byte(page, '\n');
    }
    if (buffer_length(page) == before)
        buffer_append_text(page, "  (none)\n");
}

/* False if there is no such page. */
static bool write_page(struct exchange *exchange, struct slice path, struct buffer *page)
{
    const struct request *request = &exchange->request;
    if (slice_equal(path, SLICE("/ca.pem"))) {
        SCOPED(ca_bytes_release) struct ca_bytes pem = {0};
        page->failed = !ca_signer_pem(exchange->services->signer, time(NULL), &pem);
        buffer_append(page, (struct slice){(const char *)pem.data, pem.length});
    } else if (slice_equal(path, SLICE("/why"))) {
        account_recall(exchange->client->account, page);
        if (!buffer_length(page))
            buffer_append_text(page, "Nothing has been refused lately.\n");
    } else if (slice_equal(path, SLICE("/"))) {
        buffer_printf(page, "This is coatcheck, and you are the agent %s.\n", request->agent_name);
        append_secrets(page, exchange->snapshot, agent_record_of(request->agent));
        append_rules(page, exchange->snapshot, agent_record_of(request->agent));
        buffer_append_text(page, "\n/why has your latest refusals, and /ca.pem the CA to trust.\n");
    } else {
        return false;
    }
    return true;
}

static enum stage serve_page(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    struct slice target = request->target;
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
    reply_send(exchange->client_channel, request->head, &reply);
    exchange->trail.status = reply.status;
    (void)snprintf(exchange->decision.rule, sizeof exchange->decision.rule, "internal");
    return STAGE_DONE;
}

enum stage local_answer(struct exchange *exchange)
{
    return request_is_connect(&exchange->request) ? open_tunnel(exchange) : serve_page(exchange);
}
