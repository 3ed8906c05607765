#include "proxy/policy/eval/realms.h"

#include <stdio.h>

#include "proxy/policy/eval/internal.h"
#include "proxy/policy/eval/override.h"
#include "proxy/policy/model/record.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/glob.h"
#include "tokenizer/crypto/wrap.h"

#define USUAL_PATH "/token"

static void append_url(struct buffer *out, const struct destination *destination, struct slice path)
{
    buffer_printf(out, "%s%.*s", origin_text_of(destination).text, SLICE_ARGS(path));
}

static bool is_at(struct slice url, const struct destination *destination, struct slice *path)
{
    struct destination own;
    struct slice authority;
    return url_parse(url, &own, &authority, path) && destination_equal(&own, destination);
}

/* In every reading of the path, so that no other endpoint of the host can pass for it. */
static bool is_registry_api(const struct policy_request *request)
{
    struct slice target = request->message.target;
    SCOPED(path_release)
    struct path path = {.sent = slice_cut(&target, '?'),
                        .overridden = override_replaces_path(&request->message)};
    return slice_equal(path.sent, SLICE("/v2"))
               ? !path.overridden
               : path_match(&path, SLICE("/v2/**"), false) == MATCH_YES;
}

/* Escapes stay as they are. Some registries leave the quotes out, even around a URL. */
static struct slice take_value(struct slice *rest)
{
    if (!slice_starts_with(*rest, SLICE("\"")))
        return slice_cut_at_any(rest, ", \t");
    size_t end = 1;
    while (end < rest->length && rest->data[end] != '"')
        end += rest->data[end] == '\\' ? 2 : 1;
    struct slice value = slice_drop(slice_take(*rest, end), 1);
    *rest = slice_drop(*rest, end + 1);
    return value;
}

/* Of the first Bearer challenge in the list (RFC 9110 section 11.6.1). */
static struct slice find_parameter(struct slice rest, struct slice name)
{
    for (bool is_bearer = false; rest.length;) {
        struct slice after = rest;
        struct slice word = slice_cut_at_any(&after, ", \t=");
        struct slice next = slice_trim(slice_drop(rest, word.length));
        if (slice_starts_with(next, SLICE("="))) {
            after = slice_trim(slice_drop(next, 1));
            struct slice value = take_value(&after);
            if (is_bearer && slice_equal_nocase(word, name))
                return value;
        } else if (word.length) {
            if (is_bearer)
                break;
            is_bearer = slice_equal_nocase(word, SLICE("Bearer"));
        }
        rest = after;
    }
    return SLICE("");
}

/* It is matched as a glob, and is quoted in a command for the operator. */
static bool is_plain_path(struct slice path)
{
    for (size_t i = 0; i < path.length; i++) {
        if (!ascii_is_alnum(path.data[i]) && !ascii_is_one_of(path.data[i], "/-._~:@"))
            return false;
    }
    return glob_check(path, ERROR_IGNORED);
}

/* A server may build its realm from these, which would let the agent choose it. */
static bool names_other_address(const struct swap_message *message)
{
    for (size_t i = 0; i < message->field_count; i++) {
        struct slice name = message->fields[i].name;
        if (slice_equal_nocase(name, SLICE("Forwarded")) ||
            slot_names_alike(slice_take(name, SLICE("X-Forwarded").length), SLICE("X-Forwarded")))
            return true;
    }
    return false;
}

bool realms_read_challenge(const struct policy_request *request, struct slice challenges,
                           bool claims_registry, struct buffer *note)
{
    struct destination realm;
    struct slice authority, target;
    if (names_other_address(&request->message) ||
        !url_parse(find_parameter(challenges, SLICE("realm")), &realm, &authority, &target))
        return false;
    struct slice path = slice_cut(&target, '?');
    path = path.length ? path : SLICE("/");
    /*
     * For other APIs a realm is only a label (RFC 6750 section 3), though it is often a URL. So two
     * of three signs must show that this is a registry.
     */
    int signs = is_registry_api(request) +
                (claims_registry || find_parameter(challenges, SLICE("service")).length) +
                (slice_ends_with(path, SLICE("token")) || slice_ends_with(path, SLICE("auth")));
    if (signs < 2)
        return false;
    append_url(note, request->destination, SLICE(" "));
    append_url(note, &realm, path);
    return is_plain_path(path) && !note->failed;
}

struct note_search {
    const char *note;
    struct text_list *lines;
};

static void add_if_new(void *context, const struct entry *entry)
{
    const struct note_search *search = context;
    const struct credential *credential = entry->credential;
    if (!credential || entry->is_companion || credential->key.kind != &static_kind ||
        text_list_has(&credential->record->realms, search->note))
        return;
    char line[RECORD_NAME_LENGTH_MAX + 1 + REALM_NOTE_MAX];
    (void)snprintf(line, sizeof line, "%s %s", credential->record->record.name, search->note);
    /* Without memory the note is left out, and the next 401 brings it again. */
    (void)!text_list_add(search->lines, line);
}

void realms_list_new_notes(const struct snapshot *snapshot, const struct agent *agent,
                           const struct destination *registry, const char *note,
                           struct text_list *lines)
{
    snapshot_visit_entries(snapshot, agent, registry, add_if_new,
                           &(struct note_search){note, lines});
}

/* Tidying makes no new word, so a path is not refused for a doubled slash if it lacks this one. */
static bool may_spell(const struct path *path, struct slice glob)
{
    struct slice rest = slice_drop(glob, 1);
    struct slice word = slice_cut(&rest, '/');
    for (rest = path->sent; rest.length; rest = slice_drop(rest, 1)) {
        if (rest.data[0] == '%' || (unsigned char)rest.data[0] > '~' ||
            slice_starts_with_nocase(rest, word))
            return true;
    }
    return path->overridden;
}

/* Every spelling of the realm's path counts, or the agent could fetch a real token by another. */
static enum match find_realm(struct match_ctx *ctx, const struct credential *credential,
                             struct slice *realm)
{
    const struct text_list *notes = &credential->record->realms;
    enum match best = MATCH_NO;
    for (size_t i = 0; i < notes->count; i++) {
        struct slice url = slice_of(notes->items[i]), path;
        slice_cut(&url, ' ');
        if (!is_at(url, ctx->request->destination, &path) || !may_spell(&ctx->path, path))
            continue;
        enum match match = path_match_endpoint(&ctx->path, path);
        if (match > best || (match == best && slice_equal(path, ctx->path.sent))) {
            best = match;
            *realm = url;
        }
    }
    return best;
}

static bool is_plain_get(const struct match_ctx *ctx)
{
    return ctx->request->kind == REQUEST_HTTP && ctx->request->body == BODY_ABSENT &&
           slice_equal(ctx->methods.own, SLICE("GET")) && !ctx->methods.overrides;
}

/* The placeholder of a token for another host would be of no use, since only a 401 opens that. */
static bool names_other_host(const struct match_ctx *ctx, struct field parameter)
{
    struct slice host = slice_cut_at_any(&parameter.value, ":%");
    return slice_equal_nocase(parameter.name, SLICE("service")) &&
           slice_contains(host, SLICE(".")) &&
           !slice_equal_nocase(host, slice_of(ctx->request->destination->host.name));
}

/*
 * A script may ask for its token before any 401. The test is narrow, since the agent chooses the
 * request: at any path, a file with someone else's key in it could pass for a realm's answer.
 */
static bool may_be_realm(const struct match_ctx *ctx, const struct secret_record *secret,
                         const struct swap_plan *plan)
{
    static const char *const known[] = {"service",   "scope",         "account",
                                        "client_id", "offline_token", NULL};
    struct slice query = ctx->request->message.target;
    if (secret->realms.count || secret->preset || secret->allow_foreign || secret->captured.agent ||
        plan->count != 1 || plan->swaps->site != SWAP_BASIC || ctx->path.overridden ||
        !slice_equal(slice_cut(&query, '?'), SLICE(USUAL_PATH)) || !is_plain_get(ctx))
        return false;
    for (struct field parameter; slot_next_parameter(&query, &parameter);) {
        if (!slice_is_among_nocase(parameter.name, known) || names_other_host(ctx, parameter))
            return false;
    }
    return true;
}

bool realms_decide(struct match_ctx *ctx, struct decision *decision)
{
    for (size_t i = 0; !decision->grant.capture_count && i < decision->grant.secret_count; i++) {
        const struct credential *credential = decision->grant.credentials[i];
        if (!credential || credential->key.kind != &static_kind)
            continue;
        struct slice realm = {0};
        enum match match = find_realm(ctx, credential, &realm);
        if (match == MATCH_AMBIGUOUS)
            return explain_ambiguous_path(decision);
        /* A body could log in as someone else, whose token would then pass for the secret's. */
        if (match == MATCH_YES && !is_plain_get(ctx))
            return credential->record->allow_foreign ||
                   explain_plainly(decision, REASON_MINTS_CREDENTIAL,
                                   "This endpoint issues a registry's tokens. The proxy can keep "
                                   "them from the agent only in the answer to a GET with no body.");
        if (match == MATCH_YES || may_be_realm(ctx, credential->record, &decision->plan)) {
            decision->grant.realm = (struct realm_call){credential, match ? realm : SLICE("")};
            break;
        }
    }
    return true;
}

void realms_advise(struct match_ctx *ctx, const struct credential *credential,
                   struct decision *decision)
{
    struct slice realm = {0};
    if (!match_ctx_is_granted(ctx, credential) || !match_ctx_method_suits(ctx, credential) ||
        find_realm(ctx, credential, &realm) != MATCH_YES)
        return;
    if (slice_starts_with(realm, SLICE("https://")))
        realm = slice_drop(realm, SLICE("https://").length);
    const char *name = credential->record->record.name;
    explain_write(decision->refusal.message,
                  "The registry asks for %s at %.*s, which is no --host of that secret. If the "
                  "operator trusts it, this adds it: coatcheck secret edit %s --add-host '%.*s'",
                  name, SLICE_ARGS(realm), name, SLICE_ARGS(realm));
    explain_write(decision->refusal.detail,
                  "the registry's realm is no --host of %s: coatcheck secret edit %s --add-host "
                  "'%.*s'",
                  name, name, SLICE_ARGS(realm));
}

struct token_salt {
    char text[2 * RECORD_UID_SIZE];
};

/* With both uids, a placeholder is of no use to another agent, or to a later one of that name. */
static struct token_salt salt_of(const struct credential *credential, const struct agent *agent)
{
    struct token_salt salt;
    (void)snprintf(salt.text, sizeof salt.text, "%s %s", credential->record->record.uid,
                   agent->record->record.uid);
    return salt;
}

bool realms_wrap(struct realm_call call, const struct agent *agent,
                 const struct destination *destination, const struct secret *token,
                 struct buffer *out)
{
    SCOPED(buffer_release) struct buffer realm = BUFFER_UP_TO(REALM_NOTE_MAX);
    if (call.named.length)
        buffer_append(&realm, call.named);
    else
        append_url(&realm, destination, SLICE(USUAL_PATH));
    const struct token_salt salt = salt_of(call.credential, agent);
    const struct wrap_key key = {call.credential->key.parts[0], slice_of(salt.text)};
    buffer_append(out, call.credential->placeholder);
    return !realm.failed && wrap_token(key, buffer_view(&realm), token, out);
}

/* A token goes to the registries that named its realm, and before any 401 to its own origin. */
static bool is_asked_for(const struct policy_request *request, const struct secret_record *secret,
                         struct slice realm)
{
    struct slice path;
    for (size_t i = 0; i < secret->realms.count; i++) {
        struct slice note = slice_of(secret->realms.items[i]);
        if (is_at(slice_cut(&note, ' '), request->destination, &path) && slice_equal(note, realm))
            return true;
    }
    return !secret->realms.count && is_at(realm, request->destination, &path) &&
           is_registry_api(request);
}

/* A rotation ends no pull that is under way, so the value before it is tried too. */
static struct secret *open_token(const struct credential *credential, const struct agent *agent,
                                 struct slice text, struct buffer *realm)
{
    const struct token_salt salt = salt_of(credential, agent);
    struct wrap_key key = {credential->key.parts[0], slice_of(salt.text)};
    struct secret *token = wrap_open(key, text, realm);
    if (token || !credential->record->old.count)
        return token;
    key.value = credential->record->old.items[0];
    return wrap_open(key, text, realm);
}

static void refuse_token(struct decision *decision, const struct secret_record *secret,
                         const char *problem)
{
    decision->other_methods.text[0] = '\0';
    explain_label_secret(decision, secret);
    explain(decision, REASON_FOREIGN_CREDENTIAL,
            "The registry's token %s. Ask with no token, and then fetch one with %s at the realm "
            "that the 401 names.",
            problem, secret->record.name);
    explain_write(decision->refusal.detail, "the registry's token %s", problem);
}

void realms_unwrap(const struct snapshot *snapshot, const struct agent *agent,
                   const struct policy_request *request, struct decision *decision,
                   struct secret **token)
{
    secret_free(token);
    for (size_t i = 0; i < decision->plan.count; i++) {
        struct swap *swap = &decision->plan.swaps[i];
        if (swap->site != SWAP_FIELD)
            continue;
        struct slice rest = slice_drop(request->message.fields[swap->field].value, swap->offset);
        struct slice text = slice_drop(rest, swap->length);
        if (!slice_starts_with(text, SLICE(WRAP_MARK)))
            continue;
        const struct credential *credential = snapshot_next_placeholder(snapshot, &rest);
        if (!credential)
            continue;
        if (*token) {
            refuse_token(decision, credential->record, "stands beside another");
            return;
        }
        SCOPED(buffer_release) struct buffer realm = BUFFER_UP_TO(REALM_NOTE_MAX);
        *token = open_token(credential, agent, text, &realm);
        if (!*token || !is_asked_for(request, credential->record, buffer_view(&realm))) {
            refuse_token(decision, credential->record,
                         *token ? "is from a realm that this destination did not name"
                                : "was not issued to this agent");
            return;
        }
        swap->length += text.length;
        swap->value = *token;
        decision->grant.token_of = credential->record->record.name;
    }
}
