/* The endpoints of named services and buckets. Strangers own other names under amazonaws.com. */
#include <string.h>

#include "proxy/policy/kind/aws.h"

enum {
    PATTERN_TEXT_MAX = 512
};

/* The services whose endpoint is not just SERVICE.REGION. */
static const struct {
    const char *service;
    const char *prefix;
    bool is_global;
} endpoints[] = {
    {"bedrock", "bedrock", false},
    {"bedrock", "bedrock-runtime", false},
    {"bedrock", "bedrock-agent", false},
    {"bedrock", "bedrock-agent-runtime", false},
    {"cloudfront", "cloudfront", true},
    {"ecr", "api.ecr", false},
    {"iam", "iam", true},
    {"route53", "route53", true},
    {"sagemaker", "api.sagemaker", false},
    {"sagemaker", "runtime.sagemaker", false},
    {"ses", "email", false},
};

bool aws_is_global(const char *service)
{
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        if (strcmp(endpoints[i].service, service) == 0)
            return endpoints[i].is_global;
    }
    return false;
}

static const char *domain_of(const char *region)
{
    return slice_starts_with(slice_of(region), SLICE("cn-")) ? "amazonaws.com.cn" : "amazonaws.com";
}

/* China, GovCloud and their like have names of their own: a bucket's namesake may be anyone's. */
static bool is_apart(const char *region)
{
    struct slice name = slice_of(region);
    return slice_starts_with(name, SLICE("cn-")) || slice_starts_with(name, SLICE("eusc-")) ||
           slice_contains(name, SLICE("-gov-")) || slice_contains(name, SLICE("-iso"));
}

static void write_service(struct buffer *lines, const char *service, const char *region)
{
    size_t before = buffer_length(lines);
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        if (strcmp(endpoints[i].service, service) != 0)
            continue;
        if (endpoints[i].is_global)
            buffer_printf(lines, "%s.amazonaws.com\n", endpoints[i].prefix);
        else
            buffer_printf(lines, "%s.%s.%s\n", endpoints[i].prefix, region, domain_of(region));
    }
    if (buffer_length(lines) == before)
        buffer_printf(lines, "%s.%s.%s\n", service, region, domain_of(region));
}

/* As a host and as a path, in the region and at the endpoint from before regions. */
static void write_bucket(struct buffer *lines, const char *bucket, const char *region)
{
    SCOPED(buffer_release) struct buffer regional = BUFFER_UP_TO(PATTERN_TEXT_MAX);
    buffer_printf(&regional, "s3.%s.%s", region, domain_of(region));
    const char *const hosts[] = {buffer_string(&regional), "s3.amazonaws.com"};
    lines->failed |= regional.failed;
    for (size_t i = 0; i < (is_apart(region) ? 1 : COUNT_OF(hosts)); i++) {
        /* AWS's certificates cover no name with a dot. */
        if (!strchr(bucket, '.'))
            buffer_printf(lines, "%s.%s\n", bucket, hosts[i]);
        buffer_printf(lines, "%s/%s\n%s/%s/**\n", hosts[i], bucket, hosts[i], bucket);
    }
}

static bool add_region(const struct secret_record *secret, const char *region,
                       struct text_list *hosts, struct error *error)
{
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(HTTP_HEAD_MAX);
    const char *name = NULL;
    for (size_t i = 0; (name = kind_option_at(secret, "service", i)); i++) {
        if (!sigv4_is_s3(slice_of(name)))
            write_service(&lines, name, region);
        else if (strcmp(name, "s3") != 0 || !kind_option_at(secret, "bucket", 0))
            return error_set(error, "S3's endpoints serve strangers' buckets too: name yours with "
                                    "--bucket, or give --host");
    }
    for (size_t i = 0; (name = kind_option_at(secret, "bucket", i)); i++)
        write_bucket(&lines, name, region);
    if (lines.failed)
        return error_set(error, "too many services and buckets");
    for (struct slice rest = buffer_view(&lines); rest.length;) {
        char pattern[PATTERN_TEXT_MAX];
        if (!slice_to_string(slice_cut(&rest, '\n'), pattern, sizeof pattern) ||
            !text_list_add(hosts, pattern))
            return error_set(error, "out of memory");
    }
    return true;
}

bool aws_list_hosts(const struct secret_record *secret, struct text_list *hosts,
                    struct error *error)
{
    const char *region = NULL;
    for (size_t i = 0; (region = kind_option_at(secret, "region", i)); i++) {
        if (!add_region(secret, region, hosts, error))
            return false;
    }
    return hosts->count ||
           error_set(error, "a secret of the kind aws needs destinations: give --region with "
                            "--service or --bucket, or give --host");
}
