/* An attempt has three steps. A thread prepares it, with the credentials and a put's hashes. The HTTP client sends it.
 * A thread then reads the XML of the answer. The first and the last are skipped where they have nothing to do, so a get
 * usually takes only the second. Closing cancels the transfers, and lets each step that is running end the attempt. */
#include "store/object/s3_store.h"

#include <openssl/evp.h>
#include <stdatomic.h>

#include "core/http/http_client.h"
#include "core/net/worker_pool.h"
#include "store/object/s3_credentials.h"
#include "store/object/s3_xml.h"

enum { STALL_TIME = 20 /* Seconds. */, HASH_THREADS = 2 };
enum { ERROR_SIZE_MAX = 64 * KIB, LISTING_SIZE_MAX = 4 * MIB };
enum { S3_OK = 200, S3_NO_CONTENT = 204, S3_PARTIAL = 206, S3_NOT_FOUND = 404, S3_BAD_RANGE = 416 };

#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

struct s3_store {
    struct object_store store;
    struct s3_address address;
    char *signature, *authority_file;
    struct s3_credential_source credentials;
    struct http_client *http;
    struct worker_pool hashers, parsers; /* They are separate, so that no read waits for the hashes of a put. */
    struct list sending;                 /* The attempts that the HTTP client has. */
    atomic_bool is_closing;
};

struct s3_attempt {
    struct s3_store *store;
    struct object_request *request;
    struct thread_job job;
    struct list in_sending;
    struct http_fetch fetch;
    struct bytes *body;
    char sha256[sizeof EMPTY_SHA256], md5[32]; /* In hexadecimal and in base64. */
    struct s3_credentials credentials;
    struct error err;
};

/* ---- On a thread ---- */

static bool hash_body(struct s3_attempt *attempt)
{
    const struct ring *slices = &attempt->request->slices;
    EVP_MD_CTX *sha256 = xcheck(EVP_MD_CTX_new()), *md5 = xcheck(EVP_MD_CTX_new());
    bool ok = EVP_DigestInit_ex(sha256, EVP_sha256(), NULL) && EVP_DigestInit_ex(md5, EVP_md5(), NULL);
    attempt->body = xcalloc(slices->count + 1, sizeof *attempt->body);
    for (size_t i = 0; ok && i < slices->count; i++) {
        struct bytes bytes = attempt->body[i] = RING_AT(slices, struct object_slice, i).bytes;
        ok = EVP_DigestUpdate(sha256, bytes.data, bytes.size) && EVP_DigestUpdate(md5, bytes.data, bytes.size);
    }
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    ok = ok && EVP_DigestFinal_ex(sha256, digest, &size);
    for (size_t i = 0; ok && i < size; i++)
        snprintf(attempt->sha256 + 2 * i, sizeof "ff", "%02x", digest[i]);
    ok = ok && EVP_DigestFinal_ex(md5, digest, &size) && EVP_EncodeBlock((uint8_t *)attempt->md5, digest, (int)size);
    EVP_MD_CTX_free(sha256);
    EVP_MD_CTX_free(md5);
    return ok || error_set(&attempt->err, ERROR_UNAVAILABLE, "OpenSSL cannot compute SHA-256 and MD5");
}

static void prepare(struct thread_job *job)
{
    struct s3_attempt *attempt = CONTAINER_OF(job, struct s3_attempt, job);
    if (!attempt->store->is_closing &&
        s3_credentials_load(&attempt->credentials, &attempt->store->credentials, &attempt->err) &&
        attempt->request->operation == OBJECT_PUT)
        hash_body(attempt);
}

/* Only its start is looked for, because the text may have been truncated. */
static bool repeats_secret(const char *text, const char *secret)
{
    enum { COMPARED_SIZE = 12 };
    return *secret && memmem(text, strlen(text), secret, strnlen(secret, COMPARED_SIZE));
}

static void read_refusal(struct s3_attempt *attempt)
{
    const struct s3_credentials *credentials = &attempt->credentials;
    enum object_operation operation = attempt->request->operation;
    int status = attempt->fetch.status;
    struct s3_error error;
    s3_parse_error(&error, buffer_bytes(&attempt->fetch.body));
    bool is_missing = status == S3_NOT_FOUND && strcmp(error.code, "NoSuchKey") == 0;
    if (is_missing && operation == OBJECT_DELETE)
        return;
    enum error_code code = ERROR_UNAVAILABLE;
    if (operation == OBJECT_GET && (is_missing || status == S3_BAD_RANGE))
        code = is_missing ? ERROR_NOT_FOUND : ERROR_INVALID;
    /* A server may quote the headers that it refuses. */
    if (repeats_secret(error.message, credentials->secret) || repeats_secret(error.message, credentials->token))
        error.message[0] = 0;
    error_format(&attempt->err, code, "status %d: %s%s%s", status,
                 *error.code ? error.code : "the answer is not one of S3", *error.message ? ": " : "", error.message);
}

static void read_answer(struct thread_job *job)
{
    struct s3_attempt *attempt = CONTAINER_OF(job, struct s3_attempt, job);
    struct error *err = &attempt->err;
    if (attempt->request->operation != OBJECT_LIST || attempt->fetch.status != S3_OK)
        read_refusal(attempt);
    else if (!s3_parse_listing(attempt->request, attempt->store->address.prefix, buffer_bytes(&attempt->fetch.body),
                               err))
        error_format(err, err->code, "status %d: %s", S3_OK, err->text);
}

/* ---- On the loop ---- */

static void finish(struct s3_attempt *attempt)
{
    object_request_finish(attempt->request, &attempt->err);
    http_fetch_end(&attempt->fetch);
    free(attempt->body);
    free(attempt);
}

static void abandon(struct s3_attempt *attempt)
{
    error_format(&attempt->err, ERROR_UNAVAILABLE, "the store is closing");
    finish(attempt);
}

static void on_answer_read(struct thread_job *job)
{
    finish(CONTAINER_OF(job, struct s3_attempt, job));
}

/* The header has the form "bytes FIRST-LAST/TOTAL". Fewer bytes than were asked for prove that the object is too short
 * only if they reach its end. */
static bool check_range(struct s3_attempt *attempt)
{
    const struct object_request *request = attempt->request;
    size_t size = attempt->fetch.range_size;
    struct bytes rest = bytes_of(attempt->fetch.content_range);
    uint64_t first, last, total;
    bool is_in_place =
        bytes_equal(bytes_take_word(&rest, ' '), BYTES("bytes")) && bytes_to_u64(bytes_take_word(&rest, '-'), &first) &&
        bytes_to_u64(bytes_take_word(&rest, '/'), &last) && first == request->position && last + 1 == first + size;
    if (is_in_place && size == request->size)
        return true;
    if (is_in_place && bytes_to_u64(rest, &total) && total == last + 1)
        return error_set(&attempt->err, ERROR_INVALID, "it has only %" PRIu64 " bytes", total);
    return error_set(&attempt->err, ERROR_UNAVAILABLE, "status %d: the answer is not the range that was asked for",
                     S3_PARTIAL);
}

/* Some other web server may answer 200 to anything, and must not make a put count as durable. */
static bool is_acknowledged(enum object_operation operation, const struct http_fetch *fetch)
{
    if (operation == OBJECT_PUT)
        return fetch->status == S3_OK && fetch->has_etag && !fetch->body.size;
    return operation == OBJECT_DELETE && (fetch->status == S3_OK || fetch->status == S3_NO_CONTENT) &&
           !fetch->body.size;
}

static void on_answer(struct task *task)
{
    struct s3_attempt *attempt = CONTAINER_OF(task, struct s3_attempt, fetch.done);
    enum object_operation operation = attempt->request->operation;
    const struct http_fetch *fetch = &attempt->fetch;
    list_remove(&attempt->in_sending);
    if (!fetch->status) {
        attempt->err = fetch->err;
    } else if (operation == OBJECT_GET && fetch->status == S3_PARTIAL) {
        check_range(attempt);
    } else if (!is_acknowledged(operation, fetch)) {
        attempt->job = (struct thread_job){.work = read_answer, .done = on_answer_read};
        thread_pool_submit(attempt->store->parsers.pool, &attempt->job);
        return;
    }
    finish(attempt);
}

static void send_request(struct s3_attempt *attempt)
{
    struct s3_store *store = attempt->store;
    struct object_request *request = attempt->request;
    const struct s3_credentials *credentials = &attempt->credentials;
    char *headers[4] = {xformat("x-amz-content-sha256: %s", attempt->sha256)};
    size_t count = 1;
    struct transfer_options transfer = {
        .headers = (const char *const *)headers, .signature = store->signature, .stall_time = STALL_TIME};
    if (*credentials->token)
        headers[count++] = xformat("x-amz-security-token: %s", credentials->token);
    if (request->operation == OBJECT_PUT) {
        /* Some servers do not compare the body with its SHA-256, but they do check this. */
        headers[count++] = xformat("Content-MD5: %s", attempt->md5);
        transfer.method = METHOD_PUT;
        transfer.body = attempt->body;
        transfer.body_count = request->slices.count;
    } else if (request->operation == OBJECT_GET) {
        request->block = block_create(request->size);
        transfer.range = (struct fetch_range){request->position, request->size, request->block->data};
    } else if (request->operation == OBJECT_DELETE) {
        transfer.method = METHOD_DELETE;
    }
    char *url = s3_url_of(&store->address, request);
    struct tls_options tls = {.authority_file = store->authority_file, .verify_peer = true};
    struct fetch_options options = {.url = url,
                                    .user = credentials->key_id,
                                    .password = credentials->secret,
                                    .tls = &tls,
                                    .size_max = request->operation == OBJECT_LIST ? LISTING_SIZE_MAX : ERROR_SIZE_MAX};
    list_add(&store->sending, &attempt->in_sending);
    http_client_send(store->http, &attempt->fetch, &options, &transfer);
    free(url);
    while (count > 0)
        free(headers[--count]);
}

static void on_prepared(struct thread_job *job)
{
    struct s3_attempt *attempt = CONTAINER_OF(job, struct s3_attempt, job);
    if (attempt->store->is_closing)
        abandon(attempt);
    else if (attempt->err.code)
        finish(attempt);
    else
        send_request(attempt);
}

static void start_attempt(struct object_store *base, struct object_request *request)
{
    struct s3_store *store = CONTAINER_OF(base, struct s3_store, store);
    struct s3_attempt *attempt = xmalloc(sizeof *attempt);
    *attempt = (struct s3_attempt){.store = store,
                                   .request = request,
                                   .job = {.work = prepare, .done = on_prepared},
                                   .fetch.done.run = on_answer,
                                   .sha256 = EMPTY_SHA256};
    if (request->operation == OBJECT_PUT) {
        thread_pool_submit(store->hashers.pool, &attempt->job);
    } else if (store->credentials.file || store->credentials.fault.code) {
        thread_pool_submit(store->parsers.pool, &attempt->job);
    } else {
        attempt->credentials = store->credentials.fixed;
        send_request(attempt);
    }
}

static void close_store(struct object_store *base)
{
    struct s3_store *store = CONTAINER_OF(base, struct s3_store, store);
    store->is_closing = true;
    LIST_EACH (attempt, &store->sending, struct s3_attempt, in_sending)
        http_fetch_end(&attempt->fetch);
    /* The client's thread may use the memory of a request until it has stopped. */
    http_client_close(store->http);
    LIST_EACH (attempt, &store->sending, struct s3_attempt, in_sending)
        abandon(attempt);
    worker_pool_close(&store->hashers);
    worker_pool_close(&store->parsers);
    s3_credential_source_close(&store->credentials);
    s3_address_free(&store->address);
    free(store->signature);
    free(store->authority_file);
    free(store);
}

struct object_store *s3_store_open(struct reactor *reactor, const struct s3_options *options)
{
    static const struct object_store_ops ops = {start_attempt, close_store};
    struct s3_store *store = xcalloc(1, sizeof *store);
    object_store_init(&store->store, &ops, &reactor->loop);
    store->address = s3_address_of(&options->location);
    store->signature = xformat("aws:amz:%s:s3", options->location.region);
    store->authority_file = options->authority_file ? xstrdup(options->authority_file) : NULL;
    s3_credential_source_open(&store->credentials, options->access_key_id, options->secret_access_key,
                              options->credentials_file);
    store->http = http_client_open(reactor);
    worker_pool_open(&store->hashers, reactor, HASH_THREADS);
    worker_pool_open(&store->parsers, reactor, 1);
    list_init(&store->sending);
    return &store->store;
}
