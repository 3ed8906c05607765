#include "proxy/cli/console_options.h"

#include <ifaddrs.h>
#include <openssl/pem.h>
#include <sys/mman.h>
#include <time.h>

#include "proxy/base/file.h"
#include "proxy/base/pem.h"
#include "proxy/base/text.h"
#include "proxy/cli/server_options.h"
#include "proxy/console/certificate.h"

const struct cli_option console_option = {
    "console", "ADDR:PORT", .environment = "COATCHECK_CONSOLE",
    .help = "Serve the console and the API here; off loopback, with TLS"};
const struct cli_option console_host_option = {
    "console-host", "NAME", .repeats = true, .environment = "COATCHECK_CONSOLE_HOST",
    .help = "A name or address of the console, which no agent may reach"};
const struct cli_option console_cert_option = {
    "console-cert", "FILE", .environment = "COATCHECK_CONSOLE_CERT",
    .help = "Its certificate and chain; by default one from coatcheck's CA"};
const struct cli_option console_key_option = {"console-key", "FILE",
                                              .environment = "COATCHECK_CONSOLE_KEY",
                                              .help = "The private key of that certificate"};

/* A certificate from our CA. */

static bool add_address(struct text_list *names, const struct ip *ip)
{
    char text[IP_TEXT_SIZE];
    ip_format(ip, text);
    return text_list_add(names, text);
}

static bool add_machine_addresses(struct text_list *names, bool is_v4, struct error *error)
{
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all))
        return error_set_errno(error, "cannot list this machine's addresses");
    bool is_added = text_list_add(names, "localhost");
    for (const struct ifaddrs *each = all; is_added && each; each = each->ifa_next) {
        struct endpoint found;
        if (each->ifa_addr && endpoint_from_socket(each->ifa_addr, &found) &&
            ip_is_v4(&found.ip) == is_v4 && names->count <= CONSOLE_NAMES_MAX)
            is_added = add_address(names, &found.ip);
    }
    freeifaddrs(all);
    return is_added || error_no_memory(error);
}

static bool list_certified(struct console_place *place, const struct ip *ip, struct error *error)
{
    struct text_list *names = &place->certified;
    if (!text_list_add_all(names, &place->hosts))
        return error_no_memory(error);
    if (!ip_is_unspecified(ip))
        return add_address(names, ip) || error_no_memory(error);
    return add_machine_addresses(names, ip_is_v4(ip), error) &&
           (names->count <= CONSOLE_NAMES_MAX ||
            error_set(error, "this machine has too many addresses for one certificate; give "
                             "--console one of them"));
}

/* The operator's certificate. */

static bool read_pair(struct call *call, struct pem *pem)
{
    struct error *error = &call->error;
    const char *certificate_path = call_value(call, &console_cert_option);
    const char *key_path = call_value(call, &console_key_option);
    SCOPED(pem_release) struct pem with_key = {0};
    if (!pem_file_read(pem, certificate_path, CONSOLE_PEM_MIB_MAX, error) ||
        !pem_require_certificate(pem, error))
        return error_prefix(error, "--console-cert");
    /* One file may hold both, and a pipe can be read only once. */
    bool is_one_file = text_equal(key_path, certificate_path);
    if ((!is_one_file && !pem_file_read(&with_key, key_path, CONSOLE_PEM_MIB_MAX, error)) ||
        !pem_require_key(is_one_file ? pem : &with_key, error))
        return error_prefix(error, "--console-key");
    if (!is_one_file) {
        EVP_PKEY *unwanted = pem->key;
        pem->key = with_key.key;
        with_key.key = unwanted;
    }
    return console_certificate_check(pem, time(NULL), error) ||
           error_prefix(error, "--console-cert: %s", pem_file_name(certificate_path));
}

/* The worker reads the settings, so the key goes in a file that only the console is given. */
static bool keep_certificate(struct call *call, struct node_settings *settings)
{
    SCOPED(pem_release) struct pem pem = {0};
    if (!read_pair(call, &pem))
        return false;
    settings->console_certificate = memfd_create("console-certificate", MFD_CLOEXEC);
    settings->has_console_certificate = settings->console_certificate >= 0;
    BIO *file = settings->has_console_certificate
                    ? BIO_new_fd(settings->console_certificate, BIO_NOCLOSE)
                    : NULL;
    bool is_kept = file && PEM_write_bio_PrivateKey(file, pem.key, NULL, NULL, 0, NULL, NULL);
    for (int i = 0; is_kept && i < sk_X509_num(pem.certificates); i++)
        is_kept = PEM_write_bio_X509(file, sk_X509_value(pem.certificates, i));
    BIO_free(file);
    return is_kept ||
           error_set_errno(&call->error, "cannot keep the console's certificate in memory");
}

bool console_options_read(struct call *call, struct node_settings *settings)
{
    static const struct cli_option *const all[] = {CONSOLE_OPTIONS};
    const char *address = call_value(call, &console_option);
    for (size_t i = 0; !address && i < COUNT_OF(all); i++) {
        if (call_count(call, all[i]))
            return call_misuse(call, "--%s needs --console", all[i]->name);
    }
    settings->has_console = address != NULL;
    if (!address)
        return true;
    if (!endpoint_parse(slice_of(address), &settings->console.address))
        return call_misuse(
            call, "--console: '%s' is not an address and a port, like 127.0.0.1:8879", address);
    bool has_certificate = call_value(call, &console_cert_option) != NULL;
    if (has_certificate != (call_value(call, &console_key_option) != NULL))
        return call_misuse(call, "--console-cert and --console-key go together");

    struct console_place *place = &settings->console_place;
    const struct ip *ip = &settings->console.address.ip;
    place->has_tls = has_certificate || !ip_is_loopback(ip);
    if (!own_hosts_read(call, &console_host_option, &place->hosts))
        return false;
    if (has_certificate)
        return keep_certificate(call, settings);
    return !place->has_tls || list_certified(place, ip, &call->error);
}
