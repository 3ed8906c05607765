#include "proxy/api/api.h"

#include <stdio.h>
#include <time.h>

#include "proxy/api/call.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/store/load.h"
#include "tokenizer/base/encode.h"

enum {
    METHODS_TEXT_MAX = 64
};

/* It leaves the actor with no name if the token is nobody's. */
static bool find_actor(struct api_call *call)
{
    const struct ipc_console *request = &call->request->console;
    struct slice token = slice_of(request->token);
    if (link_has_token(call->api->link, token)) {
        char peer[IP_TEXT_SIZE];
        ip_format(&request->peer, peer);
        call->actor.role = OPERATOR_APPROVER;
        (void)snprintf(call->actor.name, sizeof call->actor.name, "console:%s", peer);
        return true;
    }
    /* The store's own error can name a path, and is not for a stranger. */
    struct error cause;
    if (token.length && !actor_of_token(call->home, token, &call->actor, &cause)) {
        text_notice("warning: no operator can be known: %s", cause.text);
        return api_fail(call, PROBLEM_UNAVAILABLE, "the store cannot be read");
    }
    return true;
}

static bool is_public(const struct api_call *call)
{
    return call->route && call->route->needs == PERMIT_PUBLIC;
}

/* The token is looked at first, so that no flood from an address shuts out an operator there. */
static bool check_rate(struct api_call *call, unsigned cost)
{
    const struct ipc_console *request = &call->request->console;
    enum throttle_kind kind = is_public(call) ? THROTTLE_PUBLIC : THROTTLE_BAD_TOKEN;
    uint64_t asker = ip_source(&request->peer);
    if (request->is_authenticated) {
        kind = THROTTLE_OPERATOR;
        asker = 0; /* for the console's link, which has no uid */
        (void)!hex_decode((unsigned char *)&asker, sizeof asker,
                          slice_take(slice_of(call->actor.uid), 2 * sizeof asker));
    }
    if (!call->api->throttle ||
        throttle_admits(call->api->throttle, kind, asker, cost, clock_steady_ms()))
        return true;
    const struct throttle_rate rate = throttle_rate_of(kind);
    return api_fail(call, PROBLEM_RATE_LIMITED, "%s may make %u requests a second, and %u at once",
                    request->is_authenticated ? "an operator" : "an address with no valid token",
                    rate.per_second, rate.burst);
}

static bool authenticate(struct api_call *call)
{
    struct ipc_console *request = &call->request->console;
    if (!find_actor(call))
        return false;
    request->is_authenticated = call->actor.name[0] != '\0';
    /* A head that comes ahead of its body is counted with that, or when it is refused. */
    if (!check_rate(call, request->is_head_only ? 0 : 1))
        return false;
    return is_public(call) || request->is_authenticated ||
           api_fail(call, PROBLEM_UNAUTHENTICATED, "%s",
                    slice_of(request->token).length
                        ? "the token is unknown, or has expired"
                        : "this needs an operator's token, in one Authorization: Bearer TOKEN");
}

static bool refuse_route(struct api_call *call)
{
    SCOPED(buffer_release) struct buffer methods = BUFFER_UP_TO(METHODS_TEXT_MAX);
    const struct api_route *route = NULL;
    const struct slice path = slice_of(call->request->console.path);
    for (size_t i = 0; (route = api_route_at(i)); i++) {
        if (api_route_find(slice_of(route->method), path) == route)
            buffer_printf(&methods, "%s%s", buffer_length(&methods) ? ", " : "", route->method);
    }
    if (!buffer_length(&methods))
        return api_fail(call, PROBLEM_NOT_FOUND, "there is no such route; see /v1/openapi.json");
    return api_add_field(call, "Allow: %s", buffer_string(&methods)) &&
           api_fail(call, PROBLEM_METHOD_NOT_ALLOWED, "this route takes the method %s",
                    buffer_string(&methods));
}

static bool admit(struct api_call *call)
{
    const struct ipc_console *request = &call->request->console;
    const struct api_route *route = call->route =
        api_route_find(slice_of(request->method), slice_of(request->path));
    if (!authenticate(call))
        return false;
    if (!route)
        return refuse_route(call);
    if (!actor_may(&call->actor, route->needs, &call->error))
        return api_blame(call, PROBLEM_FORBIDDEN);
    struct slice name;
    return (api_route_has_path(route, slice_of(request->path), &name) &&
            slice_to_string(name, call->name, sizeof call->name)) ||
           api_fail(call, PROBLEM_NOT_FOUND, "no name is so long");
}

static bool run(struct api_call *call)
{
    struct buffer *answer = call->json.out;
    call->media_type = call->route->media_type;
    call->status = call->route->status ? call->route->status : 200;
    if (!api_read_input(call) || !call->route->run(call))
        return false;
    const char *type = call->media_type;
    if (!type && buffer_length(answer))
        buffer_append_byte(answer, '\n');
    if (answer->failed)
        return error_set(&call->error, "the answer is too long");
    return (!type && !buffer_length(answer)) ||
           api_add_field(call, "Content-Type: %s", type ? type : "application/json");
}

static void refuse(struct api_call *call)
{
    struct ipc_console *request = &call->request->console;
    if (request->is_head_only)
        (void)check_rate(call, 1);
    /* This loads every secret, and a refusal for the rate must be quick. */
    if (call->actor.name[0] && call->problem != PROBLEM_RATE_LIMITED)
        error_keep_secrets_out(call->home, &call->error);
    request->status = problem_status(call->problem);
    ipc_fds_close(&call->request->fds);
    buffer_clear(&request->answer);
    problem_write(&request->answer, call->problem, call->error.text);
    (void)!api_add_field(call, "Content-Type: " PROBLEM_TYPE);
}

/* RFC 9110 section 6.6.1. The page sets its clock by it, since a browser's may be wrong. */
static void add_date(struct api_call *call)
{
    const time_t now = clock_wall_ms() / 1000;
    char text[sizeof "Sat, 31 Jan 2026 09:30:00 GMT"];
    struct tm parts;
    if (gmtime_r(&now, &parts) && strftime(text, sizeof text, "%a, %d %b %Y %T GMT", &parts))
        (void)!api_add_field(call, "Date: %s", text);
}

void api_serve(const struct api *api, struct ipc_request *request)
{
    struct api_call call = {api,
                            api->home,
                            .request = request,
                            .status = 100,
                            .secret = BUFFER_UP_TO(CONSOLE_BODY_MAX),
                            .json.out = &request->console.answer};
    if (admit(&call) && api_check_head(&call) &&
        (request->console.is_head_only || api_run_once(&call, run)))
        request->console.status = call.status;
    else
        refuse(&call);
    if (request->console.status != 100)
        add_date(&call);
    query_form_release(&call.form);
    json_free(&call.body);
    buffer_release(&call.secret);
    text_list_clear(&call.warnings);
}
