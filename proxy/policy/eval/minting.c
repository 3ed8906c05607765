/*
 * A list binds an agent on every host for which it holds a secret of that list, whether or not the
 * request carries the secret: a login needs none, and it is the grant that opened the host.
 */
#include "proxy/policy/eval/minting.h"

#include <stdio.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/eval/captures.h"
#include "proxy/policy/eval/explain.h"
#include "proxy/policy/eval/graphql.h"
#include "proxy/policy/eval/mentions.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/glob.h"

struct review {
    struct inquiry *inquiry;
    struct decision *decision;
    const struct entry
        *entry;             /* whose secret or rule brought the list at hand; NULL in a run alone */
    uint64_t vendors_tried; /* a bit for each */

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

static bool has_escapes(struct slice path)
{
    for (size_t i = 0; i < path.length; i++) {
        if (path.data[i] == '%' || (unsigned char)path.data[i] > '~')
            return true;
    }
    return false;
}

/* NULL where the path's words cannot be known. */
static const char *spell(struct path *path, struct buffer *text)
{
    bool is_escaped = has_escapes(path->sent);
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
static bool may_spell(struct review *review, const struct text_list *words)
{
    if (!review->has_spellings)
        review->spellings = spell(&review->inquiry->path, &review->spelling_buffer);
    review->has_spellings = true;
    /* The last word is most often the rarest. */
    for (size_t i = words->count; review->spellings && i--;) {
        if (!strstr(review->spellings, words->items[i]))
            return false;
    }
    return true;
}

static void refuse(struct review *review, const struct minting_call *call, enum reason reason)
{
    struct decision *decision = review->decision;
    decision->reason = reason;
    if (review->entry)
        explain_label(decision, review->entry);
    if (reason == REASON_MINTS_CREDENTIAL) {
        (void)snprintf(decision->message, sizeof decision->message, "%s", MINTING_REFUSAL);
        (void)snprintf(decision->detail, sizeof decision->detail,
                       "'%s' is listed as a call that mints or shows a credential; a capture that "
                       "covers the endpoint opens it",
                       call->line);
        return;
    }
    (void)snprintf(decision->message, sizeof decision->message,
                   "Some calls to this endpoint give out credentials, and it cannot be told which "
                   "call this is: the body %s.",
                   review->problem);
    (void)snprintf(decision->detail, sizeof decision->detail,
                   "the body %s, so it could hide the call '%s'", review->problem, call->line);
}

/* False while the body is yet to come, and if it cannot be read. */
static bool read_mentions(struct review *review, const struct minting_call *call)
{
    const struct policy_request *request = review->inquiry->request;
    review->decision->may_mint = true;
    if (request->body == BODY_UNREAD || request->body == BODY_OVERSIZE) {
        review->decision->signs_body = true;
        return false;
    }
    if (!review->has_mentions) {
        review->has_mentions = true;
        review->problem = request->kind == REQUEST_WEBSOCKET
                              ? "would come in the messages of a WebSocket"
                              : mentions_read(&review->mentions, &request->message);
    }
    if (review->problem)
        refuse(review, call,
               request->message.body.length > MENTIONS_BODY_MAX ? REASON_BODY_TOO_LARGE
                                                                : REASON_UNSCANNABLE);
    return !review->problem;
}

static bool holds_all(const struct buffer *text, struct slice names)
{
    while (names.length) {
        if (!slice_contains(buffer_view(text), slice_cut(&names, ' ')))
            return false;
    }
    return true;
}

/* The text of an issue may quote a field. Only a request that would be refused is parsed for that.
 */
static bool names_call(struct review *review, const struct minting_call *call)
{
    if (!read_mentions(review, call) || !holds_all(&review->mentions, call->names))
        return false;
    if (!slice_ends_with(slice_of(call->glob), SLICE("/graphql")))
        return true;
    if (!review->has_selected)
        review->is_plain_graphql =
            graphql_read_names(&review->selected, &review->inquiry->request->message);
    review->has_selected = true;
    return !review->is_plain_graphql || holds_all(&review->selected, call->names);
}

/* This opens, so the path must match however it is read. */
static bool is_excepted(struct inquiry *inquiry, const struct minting_list *list)
{
    struct slice host = slice_of(inquiry->request->destination->host.name);
    for (size_t i = 0; i < list->count; i++) {
        const struct minting_call *call = &list->calls[i];
        if (call->effect == MINTING_EXCEPTED &&
            (!call->host.length || slice_equal(call->host, SLICE("*")) ||
             slice_equal_nocase(call->host, host)) &&
            path_match(&inquiry->path, slice_of(call->glob), false) == MATCH_YES)
            return true;
    }
    return false;
}

/* Where the keys of several lines do not fit together, the call is refused. */
static void mask_answer(struct review *review, const struct minting_call *call)
{
    for (struct slice keys = call->names; keys.length;) {
        if (!field_mask_add(&review->decision->masked_fields, slice_cut(&keys, ' ')))
            refuse(review, call, REASON_MINTS_CREDENTIAL);
    }
}

static void try_call(struct review *review, const struct minting_list *list,
                     const struct minting_call *call)
{
    struct inquiry *inquiry = review->inquiry;
    bool has_method = methods_close(&call->methods, inquiry->methods);
    /* What matches in one reading only, as group%2Fproject does a `*`, is refused too. */
    if ((!has_method && inquiry->request->body == BODY_ABSENT) ||
        path_match_endpoint(&inquiry->path, slice_of(call->glob)) == MATCH_NO ||
        is_excepted(inquiry, list))
        return;
    if (call->effect == MINTING_MASKED) {
        mask_answer(review, call);
        return;
    }
    /* The body may yet name the method. With names it is held, so that this is known in time. */
    review->decision->minds_methods |= !has_method;
    if (call->names.length && !names_call(review, call))
        return;
    if (!has_method)
        return;
    if (path_is_ambiguous(&inquiry->path))
        explain_ambiguous_path(review->decision);
    else
        refuse(review, call, REASON_MINTS_CREDENTIAL);
}

static void try_list(struct review *review, const struct minting_list *list)
{
    for (size_t i = 0; i < list->count && !review->decision->reason; i++) {
        if (list->calls[i].effect != MINTING_EXCEPTED && may_spell(review, &list->calls[i].words))
            try_call(review, list, &list->calls[i]);
    }
}

/* A captured token names no preset, but its hosts or the path of its endpoint tell whose it is. */
static bool is_vendors_login(const struct vendor *vendor, const struct credential *credential)
{
    for (size_t i = 0; i < credential->entry_count; i++) {
        if (text_list_has(&vendor->hosts, credential->entries[i].pattern.host.name))
            return true;
    }
    return vendor->login_path &&
           glob_matches(slice_of(vendor->login_path), credential->entries->pattern.path, true);
}

static bool is_vendors(const struct vendor *vendor, const struct credential *credential)
{
    const struct kind *kind = credential->key.kind;
    if (credential->record->captured.agent)
        return is_vendors_login(vendor, credential);
    return text_equal(vendor->preset, credential->record->preset) ||
           text_equal(vendor->preset, kind->preset ? kind->preset : kind->name);
}

static bool is_vendors_host(const struct vendor *vendor, const char *host)
{
    return text_list_has(&vendor->hosts, host) ||
           (vendor->domain && slice_ends_with(slice_of(host), slice_of(vendor->domain)));
}

static void try_vendors(struct review *review, const struct credential *credential)
{
    const struct overlay *overlay = snapshot_overlay(review->inquiry->snapshot);
    const char *host = review->inquiry->request->destination->host.name;
    for (size_t i = 0; overlay && i < overlay->vendor_count; i++) {
        const struct vendor *vendor = &overlay->vendors[i];
        uint64_t bit = UINT64_C(1) << i;
        if (!(review->vendors_tried & bit) &&
            (is_vendors_host(vendor, host) || (credential && is_vendors(vendor, credential)))) {
            review->vendors_tried |= bit;
            try_list(review, &vendor->minting);
        }
    }
}

/*
 * A coding agent's rules open its vendor's hosts, where a login that no capture took could mint.
 * The exception is a run that is meant to keep the user's real login.
 */
static void try_rule(struct review *review, const struct entry *entry, bool for_logins)
{
    const struct overlay *overlay = snapshot_overlay(review->inquiry->snapshot);
    struct decision *decision = review->decision;
    if (!overlay || !entry->rule->mask_leaks || overlay->keeps_real_login)
        return;
    for (size_t i = 0; i < overlay->vendor_count && !decision->reason; i++) {
        const struct vendor *vendor = &overlay->vendors[i];
        uint64_t bit = UINT64_C(1) << i;
        if (vendor->is_coding_agent != for_logins || (review->vendors_tried & bit) ||
            !text_list_has(&vendor->rules, entry->rule->pattern))
            continue;
        review->vendors_tried |= bit;
        review->entry = entry;
        try_list(review, &vendor->minting);
        if (decision->reason == REASON_MINTS_CREDENTIAL && for_logins)
            (void)snprintf(decision->detail, sizeof decision->detail,
                           "no capture covers this login of a coding agent; 'coatcheck allow "
                           "--preset %s --agent %s' adds one",
                           vendor->preset, agent_name(review->inquiry->agent));
    }
}

static void try_entry(void *context, const struct entry *entry)
{
    struct review *review = context;
    if (review->decision->reason)
        return;
    if (entry->rule) {
        /* Logins come first, since their refusal can say what to do. */
        try_rule(review, entry, true);
        try_rule(review, entry, false);
    }
    if (!entry->credential || entry->is_companion)
        return;
    review->entry = entry;
    try_list(review, &entry->credential->minting);
    try_vendors(review, entry->credential);
}

bool minting_judge(struct inquiry *inquiry, struct decision *decision)
{
    /* A capture keeps the credential from the agent. A message's handshake has been judged. */
    if (decision->capture_count || inquiry->request->body == BODY_MESSAGE)
        return true;
    struct review review = {.inquiry = inquiry, .decision = decision};
    snapshot_visit_entries(inquiry->snapshot, inquiry->agent, inquiry->request->destination,
                           try_entry, &review);
    captures_visit_entries(inquiry, try_entry, &review);
    /* A coding agent's preset opens its vendor's hosts before the agent holds anything. */
    review.entry = NULL;
    if (inquiry->agent->login_holder)
        try_vendors(&review, NULL);
    buffer_release(&review.spelling_buffer);
    buffer_release(&review.mentions);
    buffer_release(&review.selected);
    return !decision->reason;
}
