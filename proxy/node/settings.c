#include "proxy/node/settings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "proxy/base/file.h"
#include "proxy/base/pem.h"
#include "proxy/net/trust.h"

enum {
    /* The writer is trusted, so this only keeps the buffers' sizes in range. */
    SETTINGS_MAX = INT32_MAX
};

bool settings_bind(struct node_settings *settings, struct error *error)
{
    for (size_t i = 0; i < settings->server.listener_count; i++) {
        struct listener_plan *plan = &settings->server.listeners[i];
        if (!listener_plan_bind(plan, error) || !listener_plan_listen(plan, error))
            return false;
    }
    if (settings->has_console && !listener_plan_bind(&settings->console, error))
        return error_prefix(error, "--console");
    settings->console_place.address = settings->console.address;
    return true;
}

void settings_release(struct node_settings *settings)
{
    for (size_t i = 0; i < settings->server.listener_count; i++)
        listener_plan_close(&settings->server.listeners[i]);
    listener_plan_close(&settings->console);
    text_list_clear(&settings->tls_hosts);
    console_place_release(&settings->console_place);
    if (settings->has_console_certificate)
        file_close(&settings->console_certificate);
    free(settings->server.redirects);
    settings->server.redirects = NULL;
    open_key_free(&settings->server.open_key);
}

size_t settings_list_sockets(const struct node_settings *settings, int *fds)
{
    size_t count = 0;
    for (size_t i = 0; i < settings->server.listener_count; i++) {
        const struct listener_plan *plan = &settings->server.listeners[i];
        fds[count++] = plan->stream_fd;
        if (plan->kind == LISTENER_DNS)
            fds[count++] = plan->datagram_fd;
    }
    return count;
}

void settings_take_sockets(struct node_settings *settings, int first_fd)
{
    for (size_t i = 0; i < settings->server.listener_count; i++) {
        struct listener_plan *plan = &settings->server.listeners[i];
        plan->is_bound = true;
        plan->stream_fd = first_fd++;
        plan->datagram_fd = plan->kind == LISTENER_DNS ? first_fd++ : -1;
    }
}

/* The file. */

#define WIRE_PLAIN(wire, variable) wire_trusted(wire, &(variable), sizeof(variable))

static void wire_listener(struct wire *wire, struct listener_plan *plan)
{
    WIRE_PLAIN(wire, plan->kind);
    WIRE_PLAIN(wire, plan->address);
    WIRE_PLAIN(wire, plan->is_sandboxed);
    wire_borrowed_text(wire, &plan->agent, SETTINGS_MAX);
    WIRE_PLAIN(wire, plan->stands_for);
    WIRE_PLAIN(wire, plan->answer);
}

static void wire_open_key(struct wire *wire, struct open_key **key)
{
    SCOPED(buffer_release) struct buffer hex = BUFFER_UP_TO(2 * (size_t)BOX_KEY_SIZE);
    if (*key)
        open_key_append(&hex, *key);
    wire_buffer(wire, &hex);
    if (!wire->out && buffer_length(&hex))
        wire->has_failed |= !(*key = open_key_parse(buffer_view(&hex)));
}

static void wire_server(struct wire *wire, struct server_options *options)
{
    WIRE_NUMBER(wire, options->listener_count, SERVER_PLANS_MAX);
    for (size_t i = 0; i < options->listener_count; i++)
        wire_listener(wire, &options->listeners[i]);
    WIRE_NUMBER(wire, options->redirect_count, SETTINGS_MAX);
    if (!wire->out)
        options->redirects = calloc(options->redirect_count + 1, sizeof *options->redirects);
    wire->has_failed |= options->redirect_count && !options->redirects;
    for (size_t i = 0; options->redirects && i < options->redirect_count; i++)
        WIRE_PLAIN(wire, options->redirects[i]);
    WIRE_PLAIN(wire, options->parent.address);
    wire_borrowed_text(wire, &options->parent.secret_name, SETTINGS_MAX);
    WIRE_PLAIN(wire, options->parent.dns);
    WIRE_PLAIN(wire, options->loads_lazily);
    wire_open_key(wire, &options->open_key);
    WIRE_PLAIN(wire, options->workers);
    WIRE_PLAIN(wire, options->silence_ms);
    WIRE_PLAIN(wire, options->approval_ms);
    wire_borrowed_text(wire, &options->approval_webhook, SETTINGS_MAX);
}

static void wire_overlay(struct wire *wire, struct overlay *overlay)
{
    wire_list(wire, &overlay->preset_rules, SETTINGS_MAX, SETTINGS_MAX);
    wire_text(wire, &overlay->agent, SETTINGS_MAX);
    wire_records(wire, &secret_record_type, &overlay->secrets.all);
    wire_list(wire, &overlay->grants, SETTINGS_MAX, SETTINGS_MAX);
    wire_records(wire, &rule_record_type, &overlay->rules.all);
    wire_records(wire, &capture_record_type, &overlay->captures.all);
    WIRE_PLAIN(wire, overlay->keeps_real_login);
    wire_text(wire, &overlay->login_holder, SETTINGS_MAX);
    wire_list(wire, &overlay->quiet, SETTINGS_MAX, SETTINGS_MAX);
    WIRE_PLAIN(wire, overlay->strict);
    WIRE_PLAIN(wire, overlay->ask_unlisted);
    WIRE_PLAIN(wire, overlay->records_steps);
    wire_list(wire, &overlay->actions, SETTINGS_MAX, SETTINGS_MAX);
}

/* The content of each upstream CA follows this. */
static void wire_settings(struct wire *wire, struct node_settings *settings,
                          struct overlay *overlay)
{
    wire_server(wire, &settings->server);
    wire_overlay(wire, overlay);
    wire_borrowed_text(wire, &settings->home_path, SETTINGS_MAX);
    wire_list(wire, &settings->tls_hosts, SETTINGS_MAX, SETTINGS_MAX);
    WIRE_PLAIN(wire, settings->drain_ms);
    WIRE_PLAIN(wire, settings->upgrade_drain_ms);
    WIRE_PLAIN(wire, settings->log_file_size);
    WIRE_PLAIN(wire, settings->has_console);
    console_place_wire(wire, &settings->console_place);
    WIRE_PLAIN(wire, settings->run.id);
    wire_borrowed_text(wire, &settings->run.preset, SETTINGS_MAX);
    WIRE_PLAIN(wire, settings->run.quiet);
    WIRE_NUMBER(wire, settings->upstream_ca_count, UPSTREAM_CAS_MAX);
    for (size_t i = 0; i < settings->upstream_ca_count; i++)
        wire_borrowed_text(wire, &settings->upstream_cas[i].path, SETTINGS_MAX);
}

/* It is sealed, so that no child can change what the next one is told. */
static int keep_in_memory(const struct wire *wire, struct error *error)
{
    if (!wire_is_sound(wire)) {
        error_no_memory(error);
        return -1;
    }
    int file = memfd_create("settings", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0 || !file_write(file, buffer_view(wire->out)) ||
        fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK)) {
        error_set_errno(error, "cannot keep the proxy's settings in memory");
        file_close(&file);
    }
    return file;
}

int settings_write(struct node_settings *settings, struct error *error)
{
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(SETTINGS_MAX);
    struct wire wire = {.out = &bytes};
    struct overlay borrowed = *settings->server.overlay;
    wire_settings(&wire, settings, &borrowed);
    open_key_free(&settings->server.open_key);
    /* They are read once, so that a pipe serves, and a restart does not depend on them. */
    for (size_t i = 0; i < settings->upstream_ca_count; i++) {
        SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(TRUST_FILE_MAX);
        if (!pem_file_load(&content, settings->upstream_cas[i].path, error))
            return -1;
        wire_buffer(&wire, &content);
    }
    return keep_in_memory(&wire, error);
}

int settings_write_keyless(const struct node_settings *settings, struct error *error)
{
    struct node_settings kept = {
        .server = {.redirects = settings->server.redirects,
                   .redirect_count = settings->server.redirect_count,
                   .parent = settings->server.parent},
        .home_path = settings->home_path,
        .upstream_ca_count = settings->upstream_ca_count,
    };
    memcpy(kept.upstream_cas, settings->upstream_cas, sizeof kept.upstream_cas);
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(SETTINGS_MAX);
    struct wire wire = {.out = &bytes};
    wire_settings(&wire, &kept, &(struct overlay){0});
    for (size_t i = 0; i < kept.upstream_ca_count; i++)
        wire_slice(&wire, &kept.upstream_cas[i].content, TRUST_FILE_MAX);
    return keep_in_memory(&wire, error);
}

bool settings_read(int file, struct node_settings *settings, struct overlay *overlay,
                   struct error *error)
{
    struct stat status;
    const char *bytes = fstat(file, &status)
                            ? MAP_FAILED
                            : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED)
        return error_set_errno(error, "cannot read the proxy's settings");
    struct wire wire = {.in = {bytes, (size_t)status.st_size}};
    wire_settings(&wire, settings, overlay);
    for (size_t i = 0; i < settings->upstream_ca_count; i++)
        wire_slice(&wire, &settings->upstream_cas[i].content, TRUST_FILE_MAX);
    settings->server.overlay = overlay;
    return wire_is_sound(&wire) || error_set(error, "cannot read the proxy's settings");
}
