/*
 * kind_aws_endpoints.txt lists the endpoints, and its heading has the format. No wildcard will do
 * in its place: any customer of AWS can own a name under amazonaws.com, such as a bucket's.
 */
#include "proxy/policy/model/kind_aws.h"

#include <string.h>

#include "tokenizer/base/ascii.h"

enum {
    PATTERN_TEXT_MAX = 512
};

#define COMMERCIAL SLICE("aws")

struct aws_region {
    struct slice name;
    bool is_known; /* else the rest is as in the commercial partition */
    struct slice partition, domain, dual, main;
};

static bool lists(struct slice list, char separator, struct slice word)
{
    while (list.length) {
        if (slice_equal(slice_cut(&list, separator), word))
            return true;
    }
    return false;
}

/* Takes lines off `rest` up to the next of this type, and gives what follows the type. */
static bool next_line(struct slice *rest, struct slice type, struct slice *line)
{
    while (rest->length) {
        *line = slice_cut(rest, '\n');
        if (slice_equal(slice_cut(line, ' '), type))
            return true;
    }
    return false;
}

/* Gives `us-gov` of `us-gov-west-1`. Empty unless the name ends in a direction and a number. */
static struct slice area_of(struct slice name)
{
    static const char *const directions[] = {"-central-",   "-north-",     "-south-",
                                             "-east-",      "-west-",      "-northeast-",
                                             "-northwest-", "-southeast-", "-southwest-"};
    for (size_t i = 0; i < COUNT_OF(directions); i++) {
        size_t at = slice_find(name, slice_of(directions[i]));
        uint64_t number = 0;
        if (slice_to_number(slice_drop(name, at + strlen(directions[i])), 99, &number))
            return slice_take(name, at);
    }
    return SLICE("");
}

/*
 * A region that is newer than the table is in the partition of its area, as SDKs have it. A new
 * area is commercial, and has two letters: `s3-west-1` could make a host into anyone's bucket.
 */
static struct aws_region find_region(const char *name)
{
    struct slice area = area_of(slice_of(name)), rest = slice_of(aws_endpoints);
    struct aws_region found = {0};
    for (struct slice line; next_line(&rest, SLICE("partition"), &line);) {
        struct aws_region region = {.name = slice_of(name), .is_known = true};
        region.partition = slice_cut(&line, ' ');
        region.domain = slice_cut(&line, ' ');
        region.dual = slice_cut(&line, ' ');
        region.main = slice_cut(&line, ' ');
        while (area.length && line.length) {
            if (slice_equal(area_of(slice_cut(&line, ' ')), area))
                return region;
        }
        if (slice_equal(region.partition, COMMERCIAL))
            found = region;
    }
    found.is_known = area.length == 2 && !ascii_is_digit(area.data[1]);
    return found;
}

/* Empty if no service has this signing name. */
static struct slice find_endpoints(const char *service)
{
    struct slice rest = slice_of(aws_endpoints);
    for (struct slice line; next_line(&rest, SLICE("service"), &line);) {
        struct slice names = slice_cut(&line, ' ');
        if (slice_equal(slice_cut(&names, ','), slice_of(service)))
            return line;
    }
    return SLICE("");
}

/* Empty unless a client has this name, and signs with another. */
static struct slice find_signing_name(const char *client)
{
    struct slice rest = slice_of(aws_endpoints);
    for (struct slice line; next_line(&rest, SLICE("service"), &line);) {
        struct slice clients = slice_cut(&line, ' ');
        struct slice service = slice_cut(&clients, ',');
        if (lists(clients, ',', slice_of(client)))
            return service;
    }
    return SLICE("");
}

/* Takes endpoints off `rest` up to the next that the region has, and gives its template. */
static bool next_endpoint(struct slice *rest, const struct aws_region *region,
                          struct slice *template)
{
    while (rest->length) {
        *template = slice_cut(rest, ' ');
        if (!slice_contains(*template, SLICE(":")))
            return true;
        struct slice scope = slice_cut(template, ':');
        if (lists(scope, ',', region->partition) || lists(scope, ',', region->name))
            return true;
    }
    return false;
}

static void expand(struct buffer *out, struct slice template, const struct aws_region *region)
{
    while (template.length) {
        buffer_append(out, slice_cut(&template, '{'));
        struct slice name = slice_cut(&template, '}');
        if (slice_equal(name, SLICE("region")))
            buffer_append(out, region->name);
        else if (slice_equal(name, SLICE("main")))
            buffer_append(out, region->main);
        else if (name.length)
            buffer_append(out, slice_equal(name, SLICE("dual")) ? region->dual : region->domain);
    }
}

/* Whether an SDK that is set to `region` signs for the claim's other region at this host. */
static bool is_signed_elsewhere(const struct aws_claim *claim, const char *host,
                                const struct aws_region *region)
{
    struct slice rest = find_endpoints(claim->service);
    for (struct slice template; next_endpoint(&rest, region, &template);) {
        SCOPED(buffer_release) struct buffer endpoint = BUFFER_UP_TO(PATTERN_TEXT_MAX);
        expand(&endpoint, template, region);
        struct slice text = buffer_view(&endpoint);
        if (!endpoint.failed && slice_equal(slice_cut(&text, '@'), slice_of(host)) &&
            slice_equal(text, slice_of(claim->region)))
            return true;
    }
    return false;
}

bool aws_admits_region(const struct secret_record *secret, const struct aws_claim *claim,
                       const char *host)
{
    if (kind_option_admits(&secret->kind_options, "region", slice_of(claim->region)) ||
        lists(SLICE("cloudfront iam route53"), ' ', slice_of(claim->service)))
        return true;
    /* Only a service that the operator has named takes the key beyond the named regions. */
    if (!kind_option_at(&secret->kind_options, "service", 0))
        return false;
    const char *name = NULL;
    for (size_t i = 0; (name = kind_option_at(&secret->kind_options, "region", i)); i++) {
        struct aws_region region = find_region(name);
        if (is_signed_elsewhere(claim, host, &region))
            return true;
    }
    return false;
}

static bool has_endpoint(const char *service, const struct aws_region *region)
{
    struct slice rest = find_endpoints(service), template;
    return next_endpoint(&rest, region, &template);
}

static void write_service(struct buffer *lines, const char *service,
                          const struct aws_region *region)
{
    /* A stored secret may name what the table lacks, and an edit must still find its host. */
    if (!has_endpoint(service, region)) {
        buffer_append_text(lines, service);
        expand(lines, SLICE(".{region}.{domain}\n"), region);
    }
    struct slice rest = find_endpoints(service);
    for (struct slice template; next_endpoint(&rest, region, &template);) {
        expand(lines, slice_cut(&template, '@'), region);
        buffer_append_byte(lines, '\n');
    }
}

/* As a host and as a path, in the region and at the endpoint from before regions. */
static void write_bucket(struct buffer *lines, const char *bucket, const struct aws_region *region)
{
    SCOPED(buffer_release) struct buffer regional = BUFFER_UP_TO(PATTERN_TEXT_MAX);
    expand(&regional, SLICE("s3.{region}.{domain}"), region);
    const char *const hosts[] = {buffer_string(&regional), "s3.amazonaws.com"};
    lines->failed |= regional.failed;
    /* Other partitions have their own names for buckets, so a namesake may be anyone's. */
    bool is_commercial = region->is_known && slice_equal(region->partition, COMMERCIAL);
    for (size_t i = 0; i < (is_commercial ? COUNT_OF(hosts) : 1); i++) {
        /* AWS's certificates cover no name with a dot. */
        if (!strchr(bucket, '.'))
            buffer_printf(lines, "%s.%s\n", bucket, hosts[i]);
        buffer_printf(lines, "%s/%s\n%s/%s/**\n", hosts[i], bucket, hosts[i], bucket);
    }
}

static bool add_region(const struct secret_record *secret, const struct aws_region *region,
                       struct text_list *hosts, struct error *error)
{
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(HTTP_HEAD_MAX);
    const char *name = NULL;
    for (size_t i = 0; (name = kind_option_at(&secret->kind_options, "service", i)); i++) {
        if (!sigv4_is_s3(slice_of(name)) || has_endpoint(name, region))
            write_service(&lines, name, region);
        else if (strcmp(name, "s3") != 0 || !kind_option_at(&secret->kind_options, "bucket", 0))
            return error_set(error, "S3's endpoints serve strangers' buckets too: name yours with "
                                    "--bucket, or give --host");
    }
    for (size_t i = 0; (name = kind_option_at(&secret->kind_options, "bucket", i)); i++)
        write_bucket(&lines, name, region);
    if (lines.failed)
        return error_set(error, "too many services and buckets");
    for (struct slice rest = buffer_view(&lines); rest.length;) {
        char pattern[PATTERN_TEXT_MAX];
        if (!slice_to_string(slice_cut(&rest, '\n'), pattern, sizeof pattern) ||
            !text_list_add(hosts, pattern))
            return error_no_memory(error);
    }
    return true;
}

bool aws_list_hosts(const struct secret_record *secret, struct text_list *hosts,
                    struct error *error)
{
    const char *name = NULL;
    for (size_t i = 0; (name = kind_option_at(&secret->kind_options, "region", i)); i++) {
        struct aws_region region = find_region(name);
        if (!add_region(secret, &region, hosts, error))
            return false;
    }
    return hosts->count ||
           error_set(error, "a secret of the kind aws needs destinations: give --region with "
                            "--service or --bucket, or give --host");
}

static bool check_new_service(const struct secret_record *secret, const char *name,
                              struct error *error)
{
    /*
     * A signing name may open far more than the one client: `sagemaker-runtime` signs as
     * `sagemaker`. So it is for the operator to name it.
     */
    struct slice other = find_signing_name(name);
    if (other.length && !find_endpoints(name).length)
        return error_set(error, "requests to %s are signed for the service %.*s: give that name",
                         name, SLICE_ARGS(other));
    if (!secret->hosts_follow_kind || sigv4_is_s3(slice_of(name)))
        return true;
    const char *text = NULL;
    for (size_t i = 0; (text = kind_option_at(&secret->kind_options, "region", i)); i++) {
        struct aws_region region = find_region(text);
        if (!has_endpoint(name, &region))
            return error_set(error,
                             "no endpoint of AWS is known for %s in %s: check the spelling, or "
                             "give its endpoints with --host",
                             name, text);
    }
    return true;
}

static bool names_a_service(struct slice option)
{
    return lists(SLICE("service mask-toward"), ' ', option);
}

bool aws_check_new_option(const struct secret_record *secret, struct slice name, const char *value,
                          struct error *error)
{
    if (names_a_service(name))
        return check_new_service(secret, value, error);
    return !slice_equal(name, SLICE("region")) || !secret->hosts_follow_kind ||
           find_region(value).is_known ||
           error_set(error,
                     "no region of AWS is known as %s: check the spelling, or give its endpoints "
                     "with --host",
                     value);
}

/* `cloudwatch` is the signing name of one client, and the name of another. It means both. */
struct slice aws_implied_value(struct slice name, const char *value)
{
    return names_a_service(name) && find_endpoints(value).length ? find_signing_name(value)
                                                                 : SLICE("");
}

bool aws_check(const struct secret_record *secret, struct error *error)
{
    if (secret->slots.count)
        return error_set(error, "a secret of the kind aws takes no --in: SigV4 has its own places");
    for (const char *next = secret->placeholder; next && *next; next++) {
        if (!ascii_is_alnum(*next))
            return error_set(error,
                             "the placeholder stands for a key's id: use letters and digits");
    }
    /* Beside --host, --bucket would look like a limit on the key without being one. */
    if (kind_option_at(&secret->kind_options, "bucket", 0) && !secret->hosts_follow_kind)
        return error_set(error, "--bucket opens AWS's own hosts, and limits no other. With --host, "
                                "name the bucket in the pattern, and drop --bucket or give "
                                "--bucket none");
    return true;
}
