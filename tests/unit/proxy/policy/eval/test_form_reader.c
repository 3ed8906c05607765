/* The methods that a body names, however the body is cut into pieces. */
#include "proxy/policy/eval/override.h"
#include "tests/unit/support/policy.h"

#define FORM "application/x-www-form-urlencoded"
#define JSON "application/json"
#define PARTS "multipart/form-data; boundary=--edge"
#define PART(head, content) "----edge\r\n" head "\r\n\r\n" content "\r\n"
#define NAMED(name, content) PART("Content-Disposition: form-data; " name, content)

struct sample {
    const char *type, *body;
};

static uint64_t read_in_pieces(struct sample sample, size_t size, bool finishes)
{
    const struct field type = {SLICE("Content-Type"), slice_of(sample.type)};
    const struct swap_message message = {.fields = &type, .field_count = sample.type != NULL};
    struct form_reader reader;
    if (!form_reader_start(&reader, SLICE("POST"), &message))
        return 0;
    for (struct slice rest = slice_of(sample.body); rest.length; rest = slice_drop(rest, size))
        form_reader_feed(&reader, slice_take(rest, size));
    if (finishes)
        form_reader_finish(&reader);
    return reader.found;
}

static uint64_t bit_of_delete(void)
{
    struct request_methods methods = {0};
    methods_add_overrides(&methods, SLICE("DELETE"));
    return methods.overrides;
}

static void expect(const struct sample *samples, size_t count, uint64_t expected)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t size = 1; size <= slice_of(samples[i].body).length; size++) {
            if (read_in_pieces(samples[i], size, true) != expected)
                fail_msg("in pieces of %zu: %s", size, samples[i].body);
        }
    }
}

static void each_spelling_of_the_field_is_found(void **state)
{
    (void)state;
    static const struct sample samples[] = {
        {FORM, "_method=DELETE"},
        {FORM "; charset=UTF-8", "a=1&_METHOD=delete&b=2"},
        {FORM, "a=1;%5Fmeth%6fd=%44ELETE"},
        {FORM, "+.method=+delete+"},
        {FORM, "_method%00x=delete"},
        {FORM, "%5B_method%5D=delete"},
        {FORM, "_method[]=delete"},
        {FORM, "_method=&_method=delete&_method="},
        {FORM, "\xef\xbb\xbf_method=delete"},
        {FORM, "X-HTTP-Method-Override=DELETE"},
        {NULL, "_method=DELETE"},
        {"", "_method=DELETE"},
        {"text/plain, " FORM, "_method=DELETE"},
        {"multipart/form-data", "_method=DELETE"},
        {JSON, "{\"_method\":\"DELETE\"}"},
        {"application/vnd.api+json",
         " {\"a\":[{\"b\":\"}\\\"\"}], \"\\u005fmethod\" : \"\\u0044elete\"}"},
        {JSON, "{\"_method\":[\"delete\"],\"b\":\"put\"}"},
        {PARTS, NAMED("name=\"_method\"", "DELETE") "----edge--\r\n"},
        {PARTS, NAMED("name=a", "put") NAMED("name=_method", "delete")},
        {PARTS, NAMED("name='.method'", "delete")},
        {PARTS, NAMED("name=\"\\_me\\thod\"", "delete")},
        {PARTS, NAMED("name=\"_me\r\nthod\"", "delete")},
        {PARTS, NAMED("name*=utf-8''%5Fmethod", "delete")},
        {PARTS, NAMED("name=\"=?utf-8?b?X21ldGhvZA==?=\"", "delete")},
        {PARTS, PART("\r\nContent-ID: _method", "delete")},
        {PARTS "; boundary=b", "--b\r\nContent-Disposition: name=_method\r\n\r\ndelete\r\n--b--"},
        {"multipart/mixed;boundary=\"--edge\"", NAMED("name=_method", "delete")},
    };
    expect(samples, COUNT_OF(samples), bit_of_delete());
}

static void what_only_looks_like_the_field_names_nothing(void **state)
{
    (void)state;
    static const struct sample samples[] = {
        {FORM, "payment_method=card&method=DELETE&_methods=DELETE&user[_method]=DELETE"},
        {FORM, "note=_method%3DDELETE%26_method%3DDELETE&a=_method=DELETE"},
        {"text/plain", "_method=DELETE"},
        {JSON, "{\"a\":{\"_method\":\"DELETE\"},\"b\":\"_method\",\"c\":\"&_method=DELETE\"}"},
        {JSON, "[{\"_method\":\"DELETE\"}]"},
        {JSON, "{\"_method\":null,\"b\":\"DELETE\"}"},
        {PARTS,
         NAMED("name=\"payment_method\"", "card") NAMED("name=\"_method\"", "") "----edge--"},
        {PARTS, NAMED("name=\"name\"; filename*=utf-8''a.html",
                      "<input name=\"_method\">\r\n\r\nDELETE &_method=DELETE\r\n--other\r\n"
                      "Content-Disposition: form-data; name=\"_method\"\r\n\r\nDELETE")},
    };
    expect(samples, COUNT_OF(samples), 0);
}

static void what_servers_read_differently_names_every_method(void **state)
{
    (void)state;
    static const struct sample samples[] = {
        {FORM, "_method=opt%C4%B1ons"},
        {FORM "; charset=ibm037", "a=1"},
        {JSON "; charset=\"utf-16\"", "{}"},
        {PARTS, NAMED("name=_method\r\nContent-Transfer-Encoding: base64", "REVMRVRF")},
        {PARTS, NAMED("name=_method", "=50=55=54")},
        {PARTS, "----edge\nContent-Disposition: form-data; name=_method\n\nDELETE\n----edge--"},
        {PARTS, NAMED("name=_method; x=----edge", "DELETE") NAMED("name=a", "POST")},
    };
    expect(samples, COUNT_OF(samples), METHODS_ALL);
}

static void a_method_is_found_before_its_last_letter_could_go_on(void **state)
{
    (void)state;
    static const struct sample samples[] = {
        {FORM, "_method=DELETE"},
        {JSON, "{\"_method\":\"DELETE"},
        {PARTS, "----edge\r\nContent-Disposition: form-data; name=_method\r\n\r\nDELETE"},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++)
        assert_int_equal(read_in_pieces(samples[i], 5, false), bit_of_delete());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_spelling_of_the_field_is_found),
        cmocka_unit_test(what_only_looks_like_the_field_names_nothing),
        cmocka_unit_test(what_servers_read_differently_names_every_method),
        cmocka_unit_test(a_method_is_found_before_its_last_letter_could_go_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
