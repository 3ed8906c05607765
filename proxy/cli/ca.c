/* `ca export`, `ca show`, `ca import` and `ca rotate`. */
#include <openssl/x509v3.h>

#include "ca/root.h"
#include "proxy/admin/describe.h"
#include "proxy/base/pem.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "tokenizer/base/duration.h"

#define DEFAULT_OVERLAP "7d"

enum {
    SUBJECT_SIZE = 256,
    FILE_MAX_MIB = 1,
};

static const struct cli_option cert_option = {
    "cert", "FILE", .help = "The CA's certificate, as PEM, DER or PKCS #7"};
static const struct cli_option key_option = {
    "key", "FILE", .help = "Its private key, unless --cert has it; - for stdin"};
static const struct cli_option chain_option = {
    "chain", "FILE", .repeats = true, .help = "Its issuers up to the root, unless --cert has them"};
static const struct cli_option overlap_option = {"overlap", "DURATION",
                                                 .help = "How long the present CA goes on signing"};
static const struct cli_option now_option = {"now",
                                             .help = "No overlap, as after a key was stolen"};
static const struct cli_option finish_option = {
    "finish", .help = "End the overlap that is under way, and make no new CA"};

static struct ca_root *load(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct ca_root *root = home ? home_load_ca(home, &call->error) : NULL;
    if (root)
        home_warn_of_ca_expiry(root);
    return root;
}

static bool run_export(struct call *call)
{
    SCOPED(ca_root_free) struct ca_root *root = load(call);
    if (!root)
        return false;
    SCOPED(ca_bytes_release) struct ca_bytes pem = {0};
    if (!ca_root_pem(root, &pem))
        return error_no_memory(&call->error);
    buffer_append(&call->text, (struct slice){(const char *)pem.data, pem.length});
    return output_text(&call->text, &call->error);
}

/* One row of the table, and one object of the list. */
static void add_row(const struct ca_root *root, const char *state, struct table *table,
                    struct json_writer *json)
{
    char subject[SUBJECT_SIZE] = "";
    X509_NAME_oneline(X509_get_subject_name(ca_root_certificate(root)), subject, sizeof subject);
    char until[MOMENT_TEXT_SIZE];
    moment_format(1000 * (ca_root_successor(root) ? ca_root_handover(root) : ca_root_expiry(root)),
                  until);
    SCOPED(buffer_release) struct buffer digest = BUFFER_UP_TO(SUBJECT_SIZE);
    describe_ca_fingerprint(&digest, root);

    const char *const cells[][2] = {{"state", state},
                                    {"until", until},
                                    {"subject", subject},
                                    {"sha256", buffer_string(&digest)}};
    json_open(json, NULL, '{');
    for (size_t i = 0; i < COUNT_OF(cells); i++) {
        json_string(json, cells[i][0], cells[i][1]);
        table_add_cell(table, slice_of(cells[i][1]));
    }
    json_close(json, '}');
    table_end_row(table);
}

static bool run_show(struct call *call)
{
    SCOPED(ca_root_free) struct ca_root *root = load(call);
    if (!root)
        return false;
    SCOPED(table_release) struct table table = TABLE_EMPTY;
    table_add_row(&table, SLICE("STATE\tUNTIL\tSUBJECT\tSHA256"));
    json_open(&call->json, NULL, '[');
    add_row(root, "signing", &table, &call->json);
    if (ca_root_successor(root))
        add_row(ca_root_successor(root), "next", &table, &call->json);
    json_close(&call->json, ']');
    return call_print_table(call, &table);
}

static bool replace(struct call *call, struct admin_op op)
{
    SCOPED(admin_result_release) struct admin_result result = {0};
    if (!call_apply_one(call, op, &result))
        return false;
    char handover[MOMENT_TEXT_SIZE];
    moment_format(result.handover_ms, handover);
    if (result.handover_ms)
        text_notice("the new CA signs from %s; before then, run 'coatcheck env' again for each "
                    "agent, so that it trusts both",
                    handover);
    else
        text_notice("the new CA signs from now on; an agent that does not trust it yet needs "
                    "'coatcheck env' again");
    return true;
}

static bool run_rotate(struct call *call)
{
    bool now = call_switch(call, &now_option, false);
    bool finish = call_switch(call, &finish_option, false);
    if (now + finish + call_has(call, &overlap_option) > 1)
        return call_misuse(call, "give only one of --overlap, --now and --finish");
    struct admin_op op = {.verb = ADMIN_ROTATE_CA};
    if (finish)
        return replace(call, op);
    if (!call_duration(call, &overlap_option, now ? NULL : DEFAULT_OVERLAP, &op.duration_ms))
        return false;
    SCOPED(ca_root_free) struct ca_root *fresh = ca_root_new(time(NULL));
    op.ca = fresh;
    return fresh ? replace(call, op)
                 : error_set(&call->error, "cannot make a certificate authority");
}

static struct ca_root *read_import(struct call *call)
{
    const struct cli_option *const sources[] = {&cert_option, &key_option, &chain_option};
    SCOPED(pem_release) struct pem pem = {0};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        for (size_t j = 0; j < call_count(call, sources[i]); j++) {
            if (!pem_file_read(&pem, call_value_at(call, sources[i], j), FILE_MAX_MIB,
                               &call->error))
                return NULL;
        }
    }
    char problem[CA_PROBLEM_SIZE];
    if (!pem_require_certificate(&pem, &call->error) || !pem_require_key(&pem, &call->error)) {
        error_prefix(&call->error, "cannot use this CA");
        return NULL;
    }
    struct ca_root *root = ca_import(pem.certificates, pem.key, time(NULL), problem);
    if (!root)
        error_set(&call->error, "cannot use this CA: %s", problem);
    return root;
}

static bool run_import(struct call *call)
{
    struct admin_op op = {.verb = ADMIN_IMPORT_CA};
    if (!call_has(call, &cert_option))
        return call_misuse(call, "--cert is needed");
    if (!call_duration(call, &overlap_option, NULL, &op.duration_ms))
        return false;
    SCOPED(ca_root_free) struct ca_root *fresh = read_import(call);
    op.ca = fresh;
    if (!fresh || !replace(call, op))
        return false;
    if (ca_root_limits_names(fresh))
        text_notice("warning: this CA has name constraints; clients will reject any other host");
    home_warn_of_ca_expiry(fresh);
    return true;
}

const struct command ca_export_command = {
    .name = "ca export",
    .summary = "Print the CA certificate as PEM",
    .details = "Agents must trust this certificate. It is public; its key never leaves the home.\n"
               "For an imported CA it is the root above it. During an overlap there are two.",
    .example = "coatcheck ca export > coatcheck-ca.pem",
    .run = run_export,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

const struct command ca_show_command = {
    .name = "ca show",
    .summary = "Show which CA signs, until when, and which is next",
    .example = "coatcheck ca show",
    .options = OPTIONS(&json_option),
    .run = run_show,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

const struct command ca_import_command = {
    .name = "ca import",
    .summary = "Sign with a CA of your own, such as a company's intermediate",
    .details = "Its chain is sent with every certificate, so agents need to trust only the root.\n"
               "It replaces the present CA at once, unless --overlap is given.",
    .example = "coatcheck ca import --cert proxy-ca.pem --key proxy-ca.key --chain root.pem",
    .options = OPTIONS(&cert_option, &key_option, &chain_option, &overlap_option),
    .run = run_import,
};

const struct command ca_rotate_command = {
    .name = "ca rotate",
    .summary = "Replace the CA with a new root, after an overlap",
    .details = "During the overlap, " DEFAULT_OVERLAP
               " by default, the old CA still signs and both are in\n"
               "the bundle. Give each agent that bundle; then the new CA takes over by itself.",
    .example = "coatcheck ca rotate --overlap 30d",
    .options = OPTIONS(&overlap_option, &now_option, &finish_option),
    .run = run_rotate,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};
