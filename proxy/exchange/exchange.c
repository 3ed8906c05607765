/* The life of an exchange: running its stages, watching over it, and ending it. */
#include <stdlib.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/policy/eval/identity.h"

enum {
    /* A revocation or an expiry ends a stream within a second. */
    REVIEW_INTERVAL_MS = 400,
    MEMO_MAX = 4096,
};

/* An exchange that is under way. */
struct ticket {
    struct exchange exchange;
    int64_t active_ms;
    struct account *counted_in; /* once it may go to an origin */
    uint64_t generation;        /* of the policy that it is counted to hold */
    LIST_ENTRY(ticket) link;
};

struct exchange_list {
    const struct services *services;
    const struct policy_view *policy;
    struct pool *pool;
    struct renewals renewals;
    struct task review;
    LIST_HEAD(, ticket) tickets;
};

/* For /why, since some clients show nothing of a refusal. */
static void remember_refusal(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    SCOPED(buffer_release) struct buffer memo = BUFFER_UP_TO(MEMO_MAX);
    if (request->line_is_clean)
        buffer_printf(&memo, "%.*s %s: ", SLICE_ARGS(request->head->method),
                      request->destination.host.name);
    refusal_explain(&exchange->refusal, exchange->trail.id, &memo);
    buffer_append_byte(&memo, '\n');
    account_remember(exchange->client->account, buffer_view(&memo));
}

static void tell_client(struct exchange *exchange)
{
    unsigned status = reason_status(exchange->refusal.reason);
    if (status && exchange->request.agent)
        remember_refusal(exchange);
    if (!status || exchange->download.phase == DOWNLOAD_OVER)
        return;
    if (exchange->trail.status) {
        refusal_interrupt(&exchange->refusal, exchange->trail.id, exchange->download.head,
                          &exchange->download.relay.git, exchange->client_channel);
        return;
    }
    exchange->trail.status = status;
    refusal_send(&exchange->refusal, exchange->trail.id, exchange->request.head,
                 exchange->client_channel);
}

static void finish(struct ticket *ticket)
{
    struct exchange *exchange = &ticket->exchange;
    if (departure_is_complete(exchange))
        exchange->refusal = (struct refusal){0};
    tell_client(exchange);
    trail_end(exchange);

    write_back_release(exchange);
    metering_settle(exchange);
    pool_withdraw(exchange->pool, &exchange->upload.claim);
    overrides_release(exchange);
    body_copy_release(&exchange->upload.copy);
    relay_release(&exchange->upload.relay);
    relay_release(&exchange->download.relay);
    matcher_free(&exchange->download.short_secrets);
    capturing_release(&exchange->download.capturing);
    findings_release(&exchange->trail.findings);
    watch_release(&exchange->watch);
    sealed_free(&exchange->sealed);
    minting_release(&exchange->minting);
    registry_release(&exchange->registry);
    if (exchange->asking)
        asking_release(exchange);
    buffer_release(&exchange->request.made_target);
    channel_close(&exchange->origin_channel);
    channel_close(&exchange->client_channel);
    snapshot_release(&exchange->snapshot);
    task_cancel(&exchange->task);
    if (ticket->counted_in) {
        account_release_policy(ticket->counted_in, ticket->generation);
        budget_return(account_sockets(ticket->counted_in), 1);
    }
    LIST_REMOVE(ticket, link);
    free(ticket);
}

static enum stage advance_both(struct exchange *exchange)
{
    if (exchange->departure.deadline_ms)
        return departure_await_end(exchange);
    write_back_save(exchange);
    enum stage upload = upload_advance(exchange);
    if (exchange->decision.stands_in_for && upload == STAGE_DONE)
        return STAGE_DONE;
    enum stage download = upload == STAGE_STOPPED ? upload : download_advance(exchange);
    /* An origin that has accepted a request early may still be reading it. */
    if (download == STAGE_DONE && exchange->trail.status < 300)
        return channel_is_flushed(exchange->origin_channel) ? upload : STAGE_WAITING;
    return download == STAGE_WAITING ? departure_check(exchange) : download;
}

static enum stage count_exchange(struct ticket *ticket)
{
    struct exchange *exchange = &ticket->exchange;
    struct account *account = exchange->client->account;
    if (!budget_take(account_sockets(account), 1))
        return stop_because(exchange, REASON_OVERLOADED, "Too many requests are under way");
    ticket->generation = snapshot_generation(exchange->snapshot);
    if (!account_hold_policy(account, ticket->generation)) {
        budget_return(account_sockets(account), 1);
        return stop_for_old_streams(exchange);
    }
    ticket->counted_in = account;
    exchange->task.party = account_party(account);
    return STAGE_DONE;
}

static enum stage set_out(struct ticket *ticket)
{
    struct exchange *exchange = &ticket->exchange;
    enum stage stage = admit_request(exchange);
    if (stage != STAGE_DONE)
        return stage;
    if (exchange->policy->outdated)
        return stop_for_outdated_policy(exchange);
    if (local_answers(&exchange->request))
        return local_answer(exchange);
    stage = count_exchange(ticket);
    if (stage == STAGE_DONE)
        stage = upload_start(exchange);
    return stage == STAGE_DONE ? advance_both(exchange) : stage;
}

static void run(struct task *task)
{
    struct ticket *ticket = CONTAINER_OF(task, struct ticket, exchange.task);
    ticket->active_ms = clock_steady_ms();
    if (advance_both(&ticket->exchange) != STAGE_WAITING)
        finish(ticket);
}

static enum stage check_silence(struct ticket *ticket, int64_t steady_ms)
{
    struct exchange *exchange = &ticket->exchange;
    if (steady_ms - ticket->active_ms < exchange->services->silence_ms)
        return STAGE_WAITING;
    bool owes_body =
        exchange->upload.phase == UPLOAD_HOLDING ||
        (exchange->upload.phase == UPLOAD_SENDING && channel_has_credit(exchange->origin_channel));
    if (owes_body || !channel_has_credit(exchange->client_channel))
        return stop_because(exchange, REASON_CLIENT_TIMEOUT, "The client was silent for too long");
    return stop_because(exchange, REASON_ORIGIN_TIMEOUT, "%s was silent for too long",
                        exchange->request.destination.host.name);
}

static void review(struct task *task)
{
    struct exchange_list *exchange_list = CONTAINER_OF(task, struct exchange_list, review);
    int64_t wall_ms = clock_wall_ms();
    int64_t steady_ms = clock_steady_ms();
    for (struct ticket *ticket = LIST_FIRST(&exchange_list->tickets), *next; ticket;
         ticket = next) {
        next = LIST_NEXT(ticket, link);
        body_copy_review(&ticket->exchange.upload.copy);
        if (admit_again(&ticket->exchange, wall_ms) == STAGE_STOPPED ||

            write_back_watch(&ticket->exchange) == STAGE_STOPPED ||
            check_silence(ticket, steady_ms) == STAGE_STOPPED)
            finish(ticket);
        else if (ticket->exchange.minting.waiting_since_ms ||
                 ticket->exchange.departure.deadline_ms ||
                 ticket->exchange.upload.phase == UPLOAD_ASKING ||
                 overrides_are_awaited(&ticket->exchange))
            task_wake(&ticket->exchange.task);
    }
    if (!LIST_EMPTY(&exchange_list->tickets))
        task_wake_after(task, REVIEW_INTERVAL_MS);
}

void exchange_list_review(struct exchange_list *exchange_list)
{
    review(&exchange_list->review);
}

bool exchange_list_is_renewing(const struct exchange_list *exchange_list)
{
    return renewals_are_busy(&exchange_list->renewals);
}

bool exchange_list_is_idle(const struct exchange_list *exchange_list)
{
    return LIST_EMPTY(&exchange_list->tickets);
}

bool exchange_list_is_undecided(const struct exchange_list *exchange_list)
{
    const struct ticket *ticket = LIST_FIRST(&exchange_list->tickets);
    while (ticket && !departure_is_undecided(&ticket->exchange))
        ticket = LIST_NEXT(ticket, link);
    return ticket != NULL;
}

struct exchange_list *exchange_list_new(struct loop *loop, const struct services *services,
                                        const struct policy_view *policy)
{
    struct exchange_list *exchange_list = malloc(sizeof *exchange_list);
    if (!exchange_list)
        return NULL;
    *exchange_list =
        (struct exchange_list){.services = services,
                               .policy = policy,
                               .pool = pool_new(loop, &services->dialler, services->idle_max)};
    exchange_list->renewals = (struct renewals){loop, exchange_list->pool, services->audit,
                                                services->jobs, .home = services->home};
    task_init(&exchange_list->review, loop, review);
    if (!exchange_list->pool)
        exchange_list_free(&exchange_list);
    return exchange_list;
}

void exchange_list_free(struct exchange_list **exchange_list)
{
    struct exchange_list *self = *exchange_list;
    if (!self)
        return;
    for (struct ticket *ticket = LIST_FIRST(&self->tickets), *next; ticket; ticket = next) {
        next = LIST_NEXT(ticket, link);
        stop_because(&ticket->exchange, REASON_SHUTDOWN, "The proxy stopped");
        finish(ticket);
    }
    task_cancel(&self->review);
    renewals_release(&self->renewals);
    pool_free(&self->pool);
    free(self);
    *exchange_list = NULL;
}

static struct ticket *issue_ticket(struct exchange_list *exchange_list, struct client *client)
{
    struct ticket *ticket = calloc(1, sizeof *ticket);
    if (!ticket)
        return NULL;
    struct exchange *exchange = &ticket->exchange;
    exchange->services = exchange_list->services;
    exchange->pool = exchange_list->pool;
    exchange->renewals = &exchange_list->renewals;
    exchange->policy = exchange_list->policy;
    exchange->snapshot = snapshot_retain(exchange_list->policy->snapshot);
    exchange->watch.shared = &exchange_list->policy->matcher;
    exchange->client = client;
    task_init(&exchange->task, exchange_list->review.loop, run);
    trail_start(exchange);
    ticket->active_ms = exchange->trail.started_ms;
    LIST_INSERT_HEAD(&exchange_list->tickets, ticket, link);
    return ticket;
}

bool exchange_list_serve(struct exchange_list *exchange_list, struct client *client,
                         struct channel *channel)
{
    struct ticket *ticket = issue_ticket(exchange_list, client);
    if (!ticket)
        return false;
    ticket->exchange.client_channel = channel;
    channel_set_owner(channel, &ticket->exchange.task);
    if (set_out(ticket) != STAGE_WAITING)
        finish(ticket);
    else if (!task_is_delayed(&exchange_list->review))
        task_wake_after(&exchange_list->review, REVIEW_INTERVAL_MS);
    return true;
}

void exchange_list_recognise(struct exchange_list *exchange_list, struct client *client)
{
    const struct agent *agent =
        client_identify(client, exchange_list->policy->snapshot, SLICE(""), clock_wall_ms()).agent;
    if (agent)
        client->account =
            account_open(exchange_list->services->accounts, agent_record_of(agent)->record.uid);
}

void exchange_list_note_handshake(struct exchange_list *exchange_list, struct client *client,
                                  const char *problem)
{
    struct ticket *ticket = issue_ticket(exchange_list, client);
    if (!ticket)
        return;
    struct exchange *exchange = &ticket->exchange;
    struct identity identity =
        client_identify(client, exchange->snapshot, SLICE(""), exchange->trail.time_ms);
    exchange->request.agent_name = identity.agent ? agent_name(identity.agent) : identity.name;
    stop_because(exchange, REASON_CLIENT_TLS,
                 "The client's TLS handshake failed (%s); most likely it does not trust the CA",
                 problem);
    finish(ticket);
}
