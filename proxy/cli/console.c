/* `console url`. */
#include "proxy/cli/console.h"

#include <stdio.h>

#include "proxy/cli/commands.h"
#include "proxy/cli/output.h"
#include "proxy/console/link.h"

const struct cli_option console_option = {
    .name = "console",
    .value = "ADDR:PORT",
    .environment = "COATCHECK_CONSOLE",
    .help = "Serve the console, /metrics and /healthz here",
};
const struct cli_option console_host_option = {
    .name = "console-host",
    .value = "NAME",
    .environment = "COATCHECK_CONSOLE_HOST",
    .help = "A host name by which the console is reached too",
};

bool console_options_read(struct call *call, struct server_options *options)
{
    const char *address = call_value(call, &console_option);
    const char *name = call_value(call, &console_host_option);
    options->has_console = address != NULL;
    if (address && !endpoint_parse(slice_of(address), &options->console.address))
        return call_misuse(
            call, "--console: '%s' is not an address and a port, like 127.0.0.1:8879", address);
    if (name && !address)
        return call_misuse(call, "--console-host needs --console");
    return !name || host_parse(slice_of(name), &options->console_host) ||
           call_misuse(call, "--console-host: '%s' is not a host name", name);
}

bool console_announce(const struct server_options *options, struct error *error)
{
    char address[AUTHORITY_TEXT_SIZE];
    endpoint_format(&options->console.address, address);
    if (options->has_console)
        (void)printf("console on %s ('coatcheck console url' prints its link)\n", address);
    return output_flush(error);
}

static bool run_url(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(OUTPUT_MAX);
    if (!home || !link_list(home, &lines, &call->error))
        return false;
    if (!buffer_length(&lines))
        return error_set(&call->error, "no console is running on this home; start one with "
                                       "'coatcheck serve --console 127.0.0.1:8879'");
    return output_text(&lines, &call->error);
}

const struct command console_url_command = {
    .name = "console url",
    .summary = "Print the link to each running console, with its token",
    .details = "Whoever has the link can read the log and approve requests, until that server\n"
               "stops.",
    .example = "coatcheck console url",
    .run = run_url,
};
