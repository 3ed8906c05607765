/* `serve`, and `console url`. */
#include "proxy/cli/commands.h"
#include "proxy/cli/console_options.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/seal.h"
#include "proxy/cli/server_options.h"
#include "proxy/node/supervisor.h"
#include "proxy/state/console_link.h"
#include "tokenizer/base/ascii.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool run_url(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home || !link_list(home, &call->text, &call->error))
        return false;
    if (!buffer_length(&call->text))
        return error_set(&call->error, "no console is running on this home; start one with "
                                       "'coatcheck serve --console 127.0.0.1:8879'");
    return output_text(&call->text, &call->error);
}

const struct command console_url_command = {
    .name = "console url",
    .summary = "Print the link to each running console, with its token",
    .details = "Whoever has the link can read the log and approve requests, until that server\n"
               "stops.",
    .example = "coatcheck console url",
    .run = run_url,
};

#define DEFAULT_DRAIN "30s"
/* Nobody waits for these, but an agent must not keep the old program running for good. */
#define DEFAULT_UPGRADE_DRAIN "1h"

static const struct cli_option workers_option = {
    "workers", "N", .environment = "COATCHECK_WORKERS",
    .help = "Threads; by default one for each processor, up to 16"};
static const struct cli_option drain_option = {
    "drain-timeout", "DURATION", .environment = "COATCHECK_DRAIN_TIMEOUT",
    .help = "How long exchanges may run on; by default " DEFAULT_DRAIN ", or " DEFAULT_UPGRADE_DRAIN
            " on SIGHUP"};
static const struct cli_option log_size_option = {
    "log-file-size", "SIZE", .environment = "COATCHECK_LOG_FILE_SIZE",
    .help = "Begin a new audit file after so much (500K, 1G); by default 32M"};

static bool read_log_size(struct call *call, struct node_settings *settings)
{
    static const char UNITS[] = "KMG";
    const char *text = call_value(call, &log_size_option);
    if (!text)
        return true;
    size_t digits = strspn(text, "0123456789");
    const char *unit = memchr(UNITS, ascii_upper(text[digits]), sizeof UNITS - 1);
    uint64_t count = 0;
    if (!unit || text[digits + 1] ||
        !slice_to_number((struct slice){text, digits}, UINT32_MAX, &count) || !count)
        return call_misuse(call, "--log-file-size takes a whole number and K, M or G, as in 32M");
    settings->log_file_size = count << (10 * (unit - UNITS + 1));
    return true;
}

static bool read_workers(struct call *call, struct server_options *options)
{
    const char *text = call_value(call, &workers_option);
    uint64_t count = 0;
    if (text && (!slice_to_number(slice_of(text), SERVER_WORKERS_MAX, &count) || !count))
        return call_misuse(call, "--workers: '%s' is not a number from 1 to %d", text,
                           SERVER_WORKERS_MAX);
    options->workers = count;
    return true;
}

static bool announce(const struct node_settings *settings, struct error *error)
{
    if (!listeners_announce(&settings->server, error))
        return false;
    /* The console is announced with no token, since a service's output ends up in logs. */
    char address[AUTHORITY_TEXT_SIZE];
    endpoint_format(&settings->console.address, address);
    if (settings->has_console)
        (void)printf("console on %s%s ('coatcheck console url' prints its link)\n", address,
                     settings->console_place.has_tls ? " with TLS" : "");
    return output_flush(error);
}

static const struct cli_option tls_host_option = {
    "tls-host", "NAME", .repeats = true, .environment = "COATCHECK_TLS_HOST",
    .help = "An address or name to certify on --listen-tls, as behind NAT"};

static bool read_settings(struct call *call, struct node_settings *settings)
{
    settings->home_path = call_value(call, &home_option);
    return listeners_read(call, &settings->server) && origin_options_read(call, settings) &&
           approval_options_read(call, settings) && read_workers(call, &settings->server) &&
           call_duration(call, &drain_option, DEFAULT_DRAIN, &settings->drain_ms) &&
           call_duration(call, &drain_option, DEFAULT_UPGRADE_DRAIN, &settings->upgrade_drain_ms) &&
           read_log_size(call, settings) && seal_read_open_key(call, &settings->server.open_key) &&
           own_hosts_read(call, &tls_host_option, &settings->tls_hosts) &&
           console_options_read(call, settings);
}

static bool serve(struct call *call)
{
    SCOPED(overlay_release) struct overlay advice = {0};
    preset_load_advice(call, &advice);
    SCOPED(settings_release) struct node_settings settings = {.server.overlay = &advice};
    if (!read_settings(call, &settings))
        return false;
    if (supervise(&settings, announce, &call->error))
        return true;
    /* Only now, with no child left, may this process open the home, to check its last words. */
    char home[PATH_MAX], store[PATH_MAX];
    call->opened_home = home_choose(settings.home_path, home, ERROR_IGNORED) &&
                        path_join(store, home, "store", ERROR_IGNORED) && access(store, F_OK) == 0;
    return false;
}

const struct command serve_command = {
    .name = "serve",
    .summary = "Run the proxy",
    .details = "Changes made by other commands hold at once, with no restart. SIGTERM or SIGINT\n"
               "stops new connections and lets running exchanges end; a second one cuts them.\n"
               "SIGHUP upgrades to the program that is now installed, and no request waits.\n"
               "Sockets from systemd ($LISTEN_FDS) are used in place of binding their addresses.",
    .example = "coatcheck serve --listen 0.0.0.0:8877",
    .options = OPTIONS(LISTENER_OPTIONS, &tls_host_option, &workers_option, ORIGIN_OPTIONS,
                       APPROVAL_OPTIONS, CONSOLE_OPTIONS, &drain_option, &log_size_option,
                       &open_key_option),
    .run = serve,
    .remote = {.place = PLACE_ANYWHERE},
};
