/* The target for what the S3 back end parses: listings, error documents and credentials files. */
#include "fuzz/conversation.h"
#include "store/object/s3_credentials.h"
#include "store/object/s3_xml.h"

static void read_listing(struct bytes input)
{
    struct object_request *request = object_list(object_name_of("s/"), object_name_of("s/a"));
    struct error err;
    if (s3_parse_listing(request, "p/", input, &err)) {
        const char *previous = request->after.text;
        RING_EACH (object, &request->listed, const struct listed_object) {
            cr_assert(strncmp(object->name.text, "s/", 2) == 0 && strcmp(object->name.text, previous) > 0);
            previous = object->name.text;
        }
        cr_assert(!request->is_truncated || (strcmp(request->resume.text, previous) >= 0 &&
                                             strcmp(request->resume.text, request->after.text) > 0));
    } else {
        cr_assert(err.code == ERROR_UNAVAILABLE);
    }
    object_request_release(&request);
}

static void run_s3(struct bytes input)
{
    read_listing(input);
    struct s3_error error;
    s3_parse_error(&error, input);
    cr_assert(bytes_utf8_prefix(bytes_of(error.message)) == strlen(error.message) && !strpbrk(error.message, "\r\n"));
    struct s3_credentials credentials;
    struct error err;
    if (s3_credentials_parse(&credentials, input, "default", &err))
        cr_assert(*credentials.key_id && *credentials.secret && !strpbrk(credentials.key_id, " \r\n") &&
                  !strpbrk(credentials.token, " \r\n"));
}

static void seed_s3(void)
{
    static const char *const seeds[] = {
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?><ListBucketResult xmlns=\"a\"><IsTruncated>true</IsTruncated>"
        "<Contents><Key>p/s/b+%C3%A9</Key><LastModified>2009-10-12T17:50:30.000Z</LastModified><Size>1</Size></"
        "Contents>"
        "<Contents><Key>p/s/c%00&amp;</Key><LastModified>2009-10-12T17:50:30Z</LastModified><Size>0</Size></Contents>"
        "<EncodingType>url</EncodingType></ListBucketResult>",
        "<Error><Code>NoSuchKey</Code><Message>\xC3\xA9&#10;<![CDATA[a]]></Message></Error>",
        ("\xEF\xBB\xBF# A comment\r\n[default]\r\naws_access_key_id = a ; b\naws_secret_access_key=c\n"
         "aws_session_token = d==\n[other]\nregion = e\n"),
    };
    for (size_t i = 0; i < LENGTH(seeds); i++)
        fuzz_seed_bytes(bytes_of(seeds[i]));
}

const struct fuzz_target fuzz_s3 = {"s3", run_s3, seed_s3, false};
