/* Makes secrets in the format of Fly.io's tokenizer. These commands need no home. */
#include "proxy/cli/seal.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/value.h"
#include "proxy/policy/eval/sealed_judge.h"
#include "proxy/store/keyring.h"
#include "tokenizer/base/encode.h"

enum {
    KEY_TEXT_MAX = 1024,
};

const struct cli_option open_key_option = {
    "open-key-file", "FILE", .environment = "COATCHECK_OPEN_KEY_FILE",
    .help = "The key that opens sealed secrets: 64 hex digits, as in Fly's OPEN_KEY"};
static const struct cli_option seal_key_option = {
    "seal-key", "HEX", .environment = "COATCHECK_SEAL_KEY",
    .help = "The key that 'seal key' prints, in place of the open key"};
static const struct cli_option host_option = {
    "host", "HOST[:PORT]", .repeats = true,
    .help = "The value is a token, which may go to this host"};
static const struct cli_option header_option = {
    "header", "NAME", .help = "Where the token goes; by default Authorization"};
static const struct cli_option format_option = {
    "format", "TEXT", .help = "The header's value, with %s for the token; by default 'Bearer %s'"};
static const struct cli_option password_option = {
    "password-file", "FILE", .help = "A client must send this file's line in Proxy-Authorization"};
static const struct cli_option anyone_option = {"anyone",
                                                .help = "Whoever has the sealed secret may use it"};
static const struct cli_option create_option = {
    "create", .help = "Write a new open key, unless the file exists"};

static struct slice without_space(struct slice text)
{
    if (slice_starts_with(text, SLICE("\xef\xbb\xbf")))
        text = slice_drop(text, 3);
    return slice_trim_space(text);
}

bool seal_read_open_key(struct call *call, struct open_key **key)
{
    const char *path = call_value(call, &open_key_option);
    if (!path)
        return true;
    /* The mistake of giving the key itself must not put it into an error. */
    if (seal_key_parse(slice_of(path), &(struct seal_key){0}))
        return call_misuse(call, "--open-key-file takes a file's name, not the key");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(KEY_TEXT_MAX);
    if (!key_file_read(path, "open key", &text, &call->error))
        return false;
    *key = text.failed ? NULL : open_key_parse(without_space(buffer_view(&text)));
    return *key || error_set(&call->error, "%s is not an open key, which is 64 hex digits", path);
}

static bool find_seal_key(struct call *call, struct seal_key *key)
{
    const char *text = call_value(call, &seal_key_option);
    if (text)
        return seal_key_parse(slice_of(text), key) ||
               call_misuse(call, "--seal-key takes 64 hex digits");
    SCOPED(open_key_free) struct open_key *open_key = NULL;
    if (!seal_read_open_key(call, &open_key))
        return false;
    if (!open_key)
        return call_misuse(call, "give --seal-key or --open-key-file");
    *key = *open_key_seal_key(open_key);
    return true;
}

static bool check_options(struct call *call)
{
    bool has_password = call_has(call, &password_option);
    bool for_anyone = call_switch(call, &anyone_option, false);
    if (call_has(call, &host_option))
        return has_password != for_anyone ||
               call_misuse(call, "with --host, give either --password-file or --anyone");
    return !(has_password || for_anyone || call_has(call, &header_option) ||
             call_has(call, &format_option)) ||
           call_misuse(call, "these options need --host; without it, the value is the JSON");
}

/* `password` then lies in `text`, or stays empty if no file was named. */
static bool read_password(struct call *call, struct buffer *text, struct slice *password)
{
    const char *path = call_value(call, &password_option);
    if (!path)
        return true;
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_set_errno(&call->error, "--password-file: cannot open the file");
    if (!text_file_read(fd, path, text, &call->error))
        return false;
    *password = without_space(buffer_view(text));
    return (password->length && !slice_contains(*password, SLICE("\n"))) ||
           error_set(&call->error, "--password-file: the file must have one line");
}

static bool read_hosts(struct call *call, struct text_list *hosts)
{
    const char *text = NULL;
    for (size_t i = 0; (text = call_value_at(call, &host_option, i)); i++) {
        struct host host;
        uint16_t port = 0;
        if (!authority_parse(slice_of(text), &host, &port))
            return call_misuse(call, "--host takes HOST or HOST:PORT, with no scheme or wildcard");
    }
    return call_values(call, &host_option, hosts);
}

static bool run_seal(struct call *call)
{
    struct seal_key key;
    if (!check_options(call) || !find_seal_key(call, &key))
        return false;
    SCOPED(secret_free) struct secret *value = value_read(call);
    if (!value)
        return false;
    if (secret_check_form(value, SECRET_FOR_JSON))
        return error_set(&call->error, "the value is not UTF-8");

    SCOPED(text_list_clear) struct text_list hosts = {0};
    SCOPED(buffer_release) struct buffer password_file = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    struct sealed_token token = {.hosts = &hosts,
                                 .header = call_value(call, &header_option),
                                 .format = call_value(call, &format_option)};
    bool is_token = call_has(call, &host_option);
    /* With this format, the token is the whole header. */
    unsigned excused = text_equal(token.format, "%s") ? MISTAKE_LABEL : 0;
    if (is_token &&
        (!value_check(call, &value, NULL, &(struct secret_record){0}, excused) ||
         !read_hosts(call, &hosts) || !read_password(call, &password_file, &token.password)))
        return false;

    SCOPED(buffer_release) struct buffer box = BUFFER_UP_TO(HTTP_HEAD_MAX);
    const char *warning = NULL;
    if (!sealed_make(&key, &sealed_policy, value, is_token ? &token : NULL, &box, &warning,
                     &call->error))
        return false;
    if (warning)
        text_notice("warning: %s", warning);
    return output_line(buffer_string(&box), &call->error);
}

static bool run_key(struct call *call)
{
    const char *path = call_value(call, &open_key_option);
    if (!path)
        return call_misuse(call, "give --open-key-file");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(KEY_TEXT_MAX);
    if (call_switch(call, &create_option, false)) {
        if (!open_key_generate(&text))
            return error_set(&call->error, "cannot make a key");
        buffer_append_byte(&text, '\n');
        if (!file_publish(path, buffer_view(&text), S_IRUSR | S_IWUSR, FILE_KEEP, &call->error))
            return false;
    }
    SCOPED(open_key_free) struct open_key *key = NULL;
    if (!seal_read_open_key(call, &key))
        return false;
    buffer_clear(&text);
    hex_encode(&text, (struct slice){(const char *)open_key_seal_key(key)->bytes, BOX_KEY_SIZE});
    return output_line(buffer_string(&text), &call->error);
}

const struct command seal_command = {
    .name = "seal",
    .summary = "Seal a secret for the Proxy-Tokenizer header",
    .details = "The value comes from stdin. With --host it is a token; without, it is a JSON\n"
               "object in the format of Fly.io's tokenizer, and is checked first. Only a\n"
               "server with the matching --open-key-file can read what is printed.",
    .example = "coatcheck seal --open-key-file open.key --host api.stripe.com --anyone",
    .options = OPTIONS(&seal_key_option, &open_key_option, &host_option, &header_option,
                       &format_option, &password_option, &anyone_option, &from_env_option,
                       &from_file_option, &as_is_option),
    .run = run_seal,
    .remote = {.place = PLACE_ANYWHERE},
};

const struct command seal_key_command = {
    .name = "seal key",
    .summary = "Print the key with which secrets are sealed",
    .details = "It opens nothing. But whoever has it can seal a secret for any host, and so reach\n"
               "that host through the proxy: keep it from agents.",
    .example = "coatcheck seal key --open-key-file open.key --create",
    .options = OPTIONS(&open_key_option, &create_option),
    .run = run_key,
    .remote = {.place = PLACE_ANYWHERE},
};
