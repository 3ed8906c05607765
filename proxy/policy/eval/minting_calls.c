/*
 * A list binds an agent on every host for which it holds a secret of that list, whether or not the
 * request carries the secret: a login needs none, and it is the grant that opened the host.
 */
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/eval/internal.h"
#include "proxy/policy/eval/mentions.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/glob.h"

struct minting_ctx {
    struct match_ctx *ctx;
    struct decision *decision;
    const struct entry *entry; /* that brought the list at hand; NULL if only a run did */
    uint64_t vendors_tried;    /* a bit for each */

    /* These are worked out when they are first needed. */
    bool has_spellings, has_mentions, has_selected;
    const char *spellings; /* the path in each of its readings, in lower case */
    struct buffer spelling_buffer, mentions, selected;
    bool is_plain_graphql; /* so that `selected` has all that it can select */
    const char *problem;   /* that keeps the body from being read */
};

/* In a reading, a NUL stands for an escaped slash. */
static void append_lower(struct buffer *out, struct slice text)
{
    size_t start = buffer_length(out);
    buffer_append(out, text);
    char *bytes = buffer_bytes(out);
    for (size_t i = start, end = buffer_length(out); i < end; i++)
        bytes[i] = (char)(bytes[i] ? ascii_lower(bytes[i]) : '/');
}

/* NULL where the path's words cannot be known. */
static const char *spell(struct path *path, struct buffer *text)
{
    bool is_escaped = false;
    for (size_t i = 0; i < path->sent.length; i++)
        is_escaped |= path->sent.data[i] == '%' || (unsigned char)path->sent.data[i] > '~';
    if (path->overridden || (is_escaped && path_is_ambiguous(path)))
        return NULL;
    *text = BUFFER_UP_TO((PATH_READINGS + 1) * (path->sent.length + 1));
    append_lower(text, path->sent);
    for (size_t i = 0; is_escaped && i < PATH_READINGS; i++)
        append_lower(text, path_read(path, (enum path_reading)i));
    const char *string = buffer_string(text);
    return text->failed ? NULL : string;
}

/*
 * Tidying a path drops bytes or whole segments, and makes no new word. So a path that lacks one of
 * a call's words is not that call, even with a doubled slash, and costs no further matching.
 */
static bool may_spell(struct minting_ctx *self, const struct text_list *words)
{
    if (!self->has_spellings)
        self->spellings = spell(&self->ctx->path, &self->spelling_buffer);
    self->has_spellings = true;
    /* The last word is most often the rarest. */
    for (size_t i = words->count; self->spellings && i--;) {
        if (!strstr(self->spellings, words->items[i]))
            return false;
    }
    return true;
}

static void refuse(struct minting_ctx *self, const struct minting_call *call, enum reason reason)
{
    struct decision *decision = self->decision;
    if (self->entry)
        explain_label(decision, self->entry);
    if (reason == REASON_MINTS_CREDENTIAL) {
        explain(decision, reason, "%s", MINTING_REFUSAL);
        explain_write(decision->refusal.detail,
                      "'%s' is listed as a call that mints or shows a credential; a capture that "
                      "covers the endpoint opens it",
                      call->line);
        return;
    }
    explain(decision, reason,
            "Some calls to this endpoint give out credentials, and it cannot be told which "
            "call this is: the body %s.",
            self->problem);
    explain_write(decision->refusal.detail, "the body %s, so it could hide the call '%s'",
                  self->problem, call->line);
}

/* False while the body is yet to come, and if it cannot be read. */
static bool read_mentions(struct minting_ctx *self, const struct minting_call *call)
{
    const struct policy_request *request = self->ctx->request;
    self->decision->may_mint = true;
    if (request->body == BODY_UNREAD || request->body == BODY_OVERSIZE) {
        self->decision->signs_body = true;
        return false;
    }
    if (!self->has_mentions) {
        self->has_mentions = true;
        self->problem = request->kind == REQUEST_WEBSOCKET
                            ? "would come in the messages of a WebSocket"
                            : mentions_read(&self->mentions, &request->message);
    }
    if (self->problem)
        refuse(self, call,
               request->message.body.length > MENTIONS_BODY_MAX ? REASON_BODY_TOO_LARGE
                                                                : REASON_UNSCANNABLE);
    return !self->problem;
}

static bool holds_all(const struct buffer *text, struct slice names)
{
    while (names.length) {
        if (!slice_contains(buffer_view(text), slice_cut(&names, ' ')))
            return false;
    }
    return true;
}

/*
 * A GraphQL request may merely quote a field, as in the text of a bug report. Only one that would
 * otherwise be refused is parsed to tell that from a call.
 */
static bool names_call(struct minting_ctx *self, const struct minting_call *call)
{
    if (!read_mentions(self, call) || !holds_all(&self->mentions, call->names))
        return false;
    if (!slice_ends_with(slice_of(call->glob), SLICE("/graphql")))
        return true;
    if (!self->has_selected)
        self->is_plain_graphql = graphql_read_names(&self->selected, &self->ctx->request->message);
    self->has_selected = true;
    return !self->is_plain_graphql || holds_all(&self->selected, call->names);
}

/* An exception lets a call through, so the path must match it however a server reads it. */
static bool is_excepted(struct match_ctx *ctx, const struct minting_list *list)
{
    struct slice host = slice_of(ctx->request->destination->host.name);
    for (size_t i = 0; i < list->count; i++) {
        const struct minting_call *call = &list->calls[i];
        if (call->effect == MINTING_EXCEPTED &&
            (!call->host.length || slice_equal(call->host, SLICE("*")) ||
             slice_equal_nocase(call->host, host)) &&
            path_match(&ctx->path, slice_of(call->glob), false) == MATCH_YES)
            return true;
    }
    return false;
}

static void try_call(struct minting_ctx *self, const struct minting_list *list,
                     const struct minting_call *call)
{
    struct match_ctx *ctx = self->ctx;
    bool has_method = methods_close(&call->methods, ctx->methods);
    /* What matches in one reading only, as group%2Fproject does a `*`, is refused too. */
    if ((!has_method && ctx->request->body == BODY_ABSENT) ||
        path_match_endpoint(&ctx->path, slice_of(call->glob)) == MATCH_NO || is_excepted(ctx, list))
        return;
    if (call->effect == MINTING_MASKED) {
        /* Where the keys of several lines do not fit together, the call is refused. */
        for (struct slice keys = call->names; keys.length;) {
            if (!field_mask_add(&self->decision->grant.masked_fields, slice_cut(&keys, ' ')))
                refuse(self, call, REASON_MINTS_CREDENTIAL);
        }
        return;
    }
    /* The body may yet name the method. With names it is held, so that this is known in time. */
    self->decision->grant.depends_on_method |= !has_method;
    if ((call->names.length && !names_call(self, call)) || !has_method)
        return;
    if (path_is_ambiguous(&ctx->path))
        explain_ambiguous_path(self->decision);
    else
        refuse(self, call, REASON_MINTS_CREDENTIAL);
}

static void try_list(struct minting_ctx *self, const struct minting_list *list)
{
    for (size_t i = 0; i < list->count && !self->decision->refusal.reason; i++) {
        if (list->calls[i].effect != MINTING_EXCEPTED && may_spell(self, &list->calls[i].words))
            try_call(self, list, &list->calls[i]);
    }
}

static bool is_vendors(const struct vendor *vendor, const struct credential *credential)
{
    const struct kind *kind = credential->key.kind;
    if (!credential->record->captured.agent)
        return text_equal(vendor->preset, credential->record->preset) ||
               text_equal(vendor->preset, kind->preset ? kind->preset : kind->name);
    /* A captured token names no preset, but its hosts or its endpoint's path tell whose it is. */
    for (size_t i = 0; i < credential->entry_count; i++) {
        if (text_list_has(&vendor->hosts, credential->entries[i].pattern.host.name))
            return true;
    }
    return vendor->login_path &&
           glob_matches(slice_of(vendor->login_path), credential->entries->pattern.path, true);
}

static void try_vendors(struct minting_ctx *self, const struct credential *credential)
{
    const struct overlay *overlay = snapshot_overlay(self->ctx->snapshot);
    const char *host = self->ctx->request->destination->host.name;
    for (size_t i = 0; overlay && i < overlay->vendor_count; i++) {
        const struct vendor *vendor = &overlay->vendors[i];
        uint64_t bit = UINT64_C(1) << i;
        if (self->vendors_tried & bit)
            continue;
        bool has_host =
            text_list_has(&vendor->hosts, host) ||
            (vendor->domain && slice_ends_with(slice_of(host), slice_of(vendor->domain)));
        if (has_host || (credential && is_vendors(vendor, credential))) {
            self->vendors_tried |= bit;
            try_list(self, &vendor->minting);
        }
    }
}

/*
 * A coding agent's rules open its vendor's hosts, where a login that no capture took could mint.
 * The exception is a run that is meant to keep the user's real login.
 */
static void try_rule(struct minting_ctx *self, const struct entry *entry, bool for_logins)
{
    const struct overlay *overlay = snapshot_overlay(self->ctx->snapshot);
    struct decision *decision = self->decision;
    if (!overlay || !entry->rule->mask_leaks || overlay->keeps_real_login)
        return;
    for (size_t i = 0; i < overlay->vendor_count && !decision->refusal.reason; i++) {
        const struct vendor *vendor = &overlay->vendors[i];
        uint64_t bit = UINT64_C(1) << i;
        if (vendor->is_coding_agent != for_logins || (self->vendors_tried & bit) ||
            !text_list_has(&vendor->rules, entry->rule->pattern))
            continue;
        self->vendors_tried |= bit;
        self->entry = entry;
        try_list(self, &vendor->minting);
        if (decision->refusal.reason == REASON_MINTS_CREDENTIAL && for_logins)
            explain_write(decision->refusal.detail,
                          "no capture covers this login of a coding agent; 'coatcheck allow "
                          "--preset %s --agent %s' adds one",
                          vendor->preset, agent_name(self->ctx->agent));
    }
}

static void try_entry(void *context, const struct entry *entry)
{
    struct minting_ctx *self = context;
    if (self->decision->refusal.reason)
        return;
    if (entry->rule) {
        /* Logins come first, since their refusal can say what to do. */
        try_rule(self, entry, true);
        try_rule(self, entry, false);
    }
    if (!entry->credential || entry->is_companion)
        return;
    self->entry = entry;
    try_list(self, &entry->credential->minting);
    try_vendors(self, entry->credential);
}

bool minting_judge(struct match_ctx *ctx, struct decision *decision)
{
    /* A capture keeps the credential from the agent. A message's handshake has been judged. */
    if (decision->grant.capture_count || ctx->request->body == BODY_MESSAGE)
        return true;
    struct minting_ctx self = {.ctx = ctx, .decision = decision};
    match_ctx_visit_with_captured(ctx, try_entry, &self);
    /* A coding agent's preset opens its vendor's hosts before the agent holds anything. */
    self.entry = NULL;
    if (ctx->agent->login_holder)
        try_vendors(&self, NULL);
    buffer_release(&self.spelling_buffer);
    buffer_release(&self.mentions);
    buffer_release(&self.selected);
    return !decision->refusal.reason;
}
