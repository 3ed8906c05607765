/* `ca export`. */
#include <openssl/pem.h>

#include "proxy/cli/commands.h"

static bool run_export(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home)
        return false;
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(home, &call->error);
    if (!root)
        return false;
    return PEM_write_X509(stdout, ca_root_certificate(root)) ||
           error_set(&call->error, "cannot write the certificate");
}

const struct command ca_export_command = {
    .name = "ca export",
    .summary = "Print the CA certificate as PEM",
    .details = "Agents must trust this certificate. It is public; its key never leaves the home.",
    .example = "coatcheck ca export > coatcheck-ca.pem",
    .run = run_export,
};
