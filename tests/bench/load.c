/*
 * Sends one request many times, checks every byte of every response, and prints the median time in
 * microseconds. The usual load generators cannot go through a CONNECT proxy.
 *
 * With -p it pauses between requests, ends early on SIGTERM, and also prints the 99th percentile.
 */
#include <curl/curl.h>
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tokenizer/base/slice.h"

enum {
    PARALLEL_MAX = 256,
    TRANSFER_BUFFER = 256 * 1024,
    REQUEST_SECONDS = 120,
    PAUSE_MAX_US = 1000 * 1000,
};

struct plan {
    const char *url, *proxy, *authority_file, *method;
    struct curl_slist *headers, *routes;
    struct slice upload, expected;
    uint64_t count, parallel, pause_us;
    bool fresh, http2;
};

struct transfer {
    struct slice unsent, awaited;
};

static struct slice map_file(const char *path)
{
    struct stat status;
    int fd = open(path, O_RDONLY);
    if (fd < 0 || fstat(fd, &status))
        err(1, "%s", path);
    const char *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        err(1, "%s", path);
    close(fd);
    return (struct slice){data, (size_t)status.st_size};
}

static uint64_t read_count(const char *text, uint64_t max)
{
    uint64_t count = 0;
    if (!slice_to_number(slice_of(text), max, &count) || !count)
        errx(2, "%s is not a count", text);
    return count;
}

static struct plan read_plan(int argc, char **argv)
{
    struct plan plan = {.proxy = "", .count = 1, .parallel = 1};
    for (int option = 0; (option = getopt(argc, argv, "x:r:a:X:H:T:e:n:c:p:f2")) != -1;) {
        if (option == 'x')
            plan.proxy = optarg;
        else if (option == 'r')
            plan.routes = curl_slist_append(plan.routes, optarg);
        else if (option == 'a')
            plan.authority_file = optarg;
        else if (option == 'X')
            plan.method = optarg;
        else if (option == 'H')
            plan.headers = curl_slist_append(plan.headers, optarg);
        else if (option == 'T')
            plan.upload = map_file(optarg);
        else if (option == 'e')
            plan.expected = map_file(optarg);
        else if (option == 'n')
            plan.count = read_count(optarg, UINT32_MAX);
        else if (option == 'c')
            plan.parallel = read_count(optarg, PARALLEL_MAX);
        else if (option == 'p')
            plan.pause_us = read_count(optarg, PAUSE_MAX_US);
        else if (option == 'f')
            plan.fresh = true;
        else if (option == '2')
            plan.http2 = true;
        else
            errx(2, "usage: load [-x PROXY] [-r CONNECT-TO] [-a CA] [-X METHOD] [-H FIELD]... "
                    "[-T UPLOAD] [-e EXPECTED] [-n COUNT] [-c PARALLEL] [-p MICROSECONDS] "
                    "[-f(resh)] [-2] URL");
    }
    plan.url = argv[optind];
    return plan;
}

static size_t give(char *bytes, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    struct slice piece = slice_take(transfer->unsent, size * count);
    memcpy(bytes, piece.data, piece.length);
    transfer->unsent = slice_drop(transfer->unsent, piece.length);
    return piece.length;
}

static size_t compare(const char *bytes, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    const struct slice piece = {bytes, size * count};
    if (!slice_equal(piece, slice_take(transfer->awaited, piece.length)))
        errx(1, "a response differs: %.*s", (int)slice_take(piece, 200).length, bytes);
    transfer->awaited = slice_drop(transfer->awaited, piece.length);
    return piece.length;
}

static long http_version(const struct plan *plan)
{
    return plan->http2 ? CURL_HTTP_VERSION_2_0 : CURL_HTTP_VERSION_1_1;
}

static CURL *new_handle(const struct plan *plan, struct transfer *transfer)
{
    CURL *handle = curl_easy_init();
    curl_easy_setopt(handle, CURLOPT_URL, plan->url);
    curl_easy_setopt(handle, CURLOPT_PROXY, plan->proxy);
    curl_easy_setopt(handle, CURLOPT_CONNECT_TO, plan->routes);
    curl_easy_setopt(handle, CURLOPT_CAINFO, plan->authority_file);
    curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(handle, CURLOPT_SSL_EC_CURVES, "X25519:P-256");
    curl_easy_setopt(handle, CURLOPT_TLS13_CIPHERS, "TLS_AES_128_GCM_SHA256");
    curl_easy_setopt(handle, CURLOPT_SSL_SESSIONID_CACHE, 0L);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, plan->headers);
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, http_version(plan));
    curl_easy_setopt(handle, CURLOPT_PIPEWAIT, (long)plan->http2);
    curl_easy_setopt(handle, CURLOPT_FORBID_REUSE, (long)plan->fresh);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT, (long)REQUEST_SECONDS);
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, (long)TRANSFER_BUFFER);
    curl_easy_setopt(handle, CURLOPT_UPLOAD, (long)(plan->upload.length > 0));
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, plan->method);
    curl_easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)plan->upload.length);
    curl_easy_setopt(handle, CURLOPT_READFUNCTION, give);
    curl_easy_setopt(handle, CURLOPT_READDATA, transfer);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, compare);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, transfer);
    return handle;
}

static struct transfer *transfer_of(CURL *handle)
{
    char *transfer = NULL;
    curl_easy_getinfo(handle, CURLINFO_PRIVATE, &transfer);
    return (struct transfer *)transfer;
}

static void start(const struct plan *plan, CURLM *multi, CURL *handle)
{
    *transfer_of(handle) = (struct transfer){plan->upload, plan->expected};
    curl_multi_add_handle(multi, handle);
}

/* Returns how long it took. */
static curl_off_t check(const struct plan *plan, const CURLMsg *message)
{
    long status = 0;
    long version = 0;
    curl_off_t micros = 0;
    curl_easy_getinfo(message->easy_handle, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(message->easy_handle, CURLINFO_HTTP_VERSION, &version);
    curl_easy_getinfo(message->easy_handle, CURLINFO_TOTAL_TIME_T, &micros);
    if (message->data.result != CURLE_OK)
        errx(1, "%s", curl_easy_strerror(message->data.result));
    if (status / 100 != 2 || transfer_of(message->easy_handle)->awaited.length)
        errx(1, "a response is short, or has the status %ld", status);
    if (version != http_version(plan))
        errx(1, "a response has another HTTP version");
    return micros;
}

static volatile sig_atomic_t is_stopped;

static void stop(int signal_number)
{
    is_stopped = signal_number;
}

/* Returns how many it has timed. */
static uint64_t run(const struct plan *plan, curl_off_t *times)
{
    static struct transfer transfers[PARALLEL_MAX];
    CURLM *multi = curl_multi_init();
    uint64_t started = 0;
    for (; started < plan->parallel && started < plan->count; started++)
        start(plan, multi, new_handle(plan, &transfers[started]));
    uint64_t done = 0;
    while (done < plan->count && !is_stopped) {
        int count = 0;
        if (curl_multi_poll(multi, NULL, 0, 1000, NULL) || curl_multi_perform(multi, &count))
            errx(1, "libcurl failed");
        for (const CURLMsg *message = NULL; (message = curl_multi_info_read(multi, &count));) {
            CURL *handle = message->easy_handle;
            times[done++] = check(plan, message);
            curl_multi_remove_handle(multi, handle);
            if (plan->pause_us)
                usleep((useconds_t)plan->pause_us);
            if (started++ < plan->count)
                start(plan, multi, handle);
        }
    }
    return done;
}

static int by_time(const void *first, const void *second)
{
    curl_off_t left = *(const curl_off_t *)first;
    curl_off_t right = *(const curl_off_t *)second;
    return (left > right) - (left < right);
}

int main(int argc, char **argv)
{
    const struct plan plan = read_plan(argc, argv);
    curl_off_t *times = calloc(plan.count, sizeof *times);
    if (!times || curl_global_init(CURL_GLOBAL_DEFAULT))
        errx(1, "cannot start");
    if (plan.pause_us)
        (void)signal(SIGTERM, stop);
    uint64_t count = run(&plan, times);
    qsort(times, count, sizeof *times, by_time);
    printf("%" CURL_FORMAT_CURL_OFF_T "\n", times[count / 2]);
    if (plan.pause_us)
        printf("%" CURL_FORMAT_CURL_OFF_T "\n", times[count * 99 / 100]);
    free(times);
    return 0;
}
