/* The URLs, the XML and the credentials of S3. Nothing here sends a request. */
#include <criterion/criterion.h>

#include "store/object/s3_credentials.h"
#include "store/object/s3_url.h"
#include "store/object/s3_xml.h"
#include "support/captured_log.h"
#include "support/objects.h"

#define ROW(key)                                                                                                       \
    "<Contents><Key>" key "</Key><LastModified>2009-10-12T17:50:30.25Z</LastModified><Size>7</Size></Contents>"
#define PAGE(truncated, rest) "<ListBucketResult><IsTruncated>" truncated "</IsTruncated>" rest "</ListBucketResult>"

static struct object_request *request;
static struct s3_credentials credentials;
static struct error err;

static void tear_down(void)
{
    object_request_release(&request);
}

TestSuite(s3_formats, .fini = tear_down);

static void expect_url(struct s3_location location, struct object_request *own, const char *expected)
{
    struct s3_address address = s3_address_of(&location);
    char *url = s3_url_of(&address, own);
    cr_assert_str_eq(url, expected);
    free(url);
    s3_address_free(&address);
    object_request_release(&own);
}

Test(s3_formats, urls_are_canonical_in_both_styles)
{
    struct s3_location amazon = {NULL, "eu-west-1", "b", "", false},
                       own = {"http://h:9", "r", "b", "x y/\xC3\xA9+", true};
    struct object_name name = object_name_of("s/1"), prefix = object_name_of("s/"), none = {0};
    expect_url(amazon, object_delete(name), "https://b.s3.eu-west-1.amazonaws.com/s/1");
    expect_url(amazon, object_list(none, none),
               "https://b.s3.eu-west-1.amazonaws.com/?encoding-type=url&list-type=2&max-keys=1000");
    expect_url(amazon, object_list(prefix, object_name_of("a")),
               "https://b.s3.eu-west-1.amazonaws.com/?encoding-type=url&list-type=2&max-keys=1000&prefix=s%2F");
    expect_url(own, object_delete(name), "http://h:9/b/x%20y/%C3%A9%2B/s/1");
    expect_url(own, object_list(prefix, name),
               "http://h:9/b?encoding-type=url&list-type=2&max-keys=1000&prefix=x%20y%2F%C3%A9%2B%2Fs%2F"
               "&start-after=x%20y%2F%C3%A9%2B%2Fs%2F1");
}

static bool parse(const char *after, const char *xml)
{
    object_request_release(&request);
    request = object_list(object_name_of("s/"), object_name_of("%s", after));
    return s3_parse_listing(request, "p q/", bytes_of(xml), &err);
}

Test(s3_formats, keys_are_decoded_only_if_the_listing_says_so)
{
    cr_assert(parse("", PAGE("false", ROW("p q/s/a&amp;+%41") ROW("p q/s/b"))), "%s", err.text);
    cr_assert_str_eq(objects_listed(request), "s/a&+%41 s/b ");
    const struct listed_object *object = ring_first(&request->listed);
    cr_assert(object->size == 7 && object->modified == UINT64_C(1255369830250) && !request->is_truncated);
    cr_assert(parse("", PAGE("true", ROW("p+q/s/%2B") ROW("p%20q/s/b") "<EncodingType>url</EncodingType>")));
    cr_assert_str_eq(objects_listed(request), "s/+ s/b ");
    cr_assert(request->is_truncated && strcmp(request->resume.text, "s/b") == 0);
}

Test(s3_formats, a_name_that_does_not_fit_is_left_out_but_makes_progress)
{
    char *xml = xformat(PAGE("true", ROW("p q/s/%0200d")), 0);
    cr_assert(parse("", xml) && request->listed.count == 0);
    cr_assert_eq(strlen(request->resume.text), OBJECT_NAME_SIZE - 1);
    free(xml);
}

Test(s3_formats, a_bad_listing_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"", "no element found"},
        {"<html></html>", "another kind of document"},
        {"<ListBucketResult><IsTruncated>false</IsTruncated>", "no element found"},
        {"<ListBucketResult/>", "whether it is truncated"},
        {"<!DOCTYPE a [<!ENTITY b 'c'>]>" PAGE("false", ""), "document type"},
        {PAGE("true", ""), "no progress"},
        {PAGE("false", ROW("p q/s/a")), "out of order"},
        {PAGE("false", ROW("p q/s/c") ROW("p q/s/b")), "out of order"},
        {PAGE("false", ROW("p q/t/c")), "outside the prefix"},
        {PAGE("false", ROW("s/c")), "outside the prefix"},
        {PAGE("false", ROW("p+q/s/%4") "<EncodingType>url</EncodingType>"), "badly encoded"},
        {PAGE("false", "<Contents><Key>p q/s/c</Key></Contents>"), "lacks"},
        {PAGE("false", "<a><a><a><a><a><a><a><a><a><a><a><a><a><a><a><a><a>"), "too deeply"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        cr_assert(!parse("s/a", cases[i][0]) && err.code == ERROR_UNAVAILABLE, "%s", cases[i][0]);
        assert_contains(err.text, "%s", cases[i][1]);
    }
}

Test(s3_formats, only_a_whole_error_document_has_a_code)
{
    struct s3_error error;
    s3_parse_error(&error, BYTES("<?xml version='1.0'?><Error><Code>A</Code><Message>b\nc</Message></Error>"));
    cr_assert(strcmp(error.code, "A") == 0 && strcmp(error.message, "b c") == 0);
    s3_parse_error(&error, BYTES("<Error><Code>NoSuchKey</Code>"));
    cr_assert_str_empty(error.code);
}

Test(s3_formats, a_credentials_file_may_be_untidy)
{
    struct bytes text = BYTES("\xEF\xBB\xBF[ default ] # Mine\r\n; A comment\r\n  AWS_Access_Key_Id\t= id \r\n"
                              "aws_secret_access_key=a#b/+= ; Old\r\n\r\n[other]\naws_access_key_id = 2\n"
                              "aws_secret_access_key = 3\naws_session_token = t==");
    cr_assert(s3_credentials_parse(&credentials, text, "other", &err));
    cr_assert_str_eq(credentials.token, "t==");
    cr_assert(s3_credentials_parse(&credentials, text, "default", &err), "%s", err.text);
    cr_assert(strcmp(credentials.key_id, "id") == 0 && strcmp(credentials.secret, "a#b/+=") == 0 &&
              !*credentials.token);
    cr_assert_not(s3_credentials_parse(&credentials, text, "third", &err));
    cr_assert_str_eq(err.text, "there is no profile 'third'");
}

Test(s3_formats, bad_credentials_are_named_but_not_repeated)
{
    cr_assert_not(s3_credentials_parse(&credentials, BYTES("[a]\naws_access_key_id = id"), "a", &err));
    cr_assert_str_eq(err.text, "profile 'a': aws_secret_access_key is not set");
    cr_assert_not(s3_credentials_parse(
        &credentials, BYTES("[a]\naws_access_key_id=i\naws_secret_access_key=s\naws_session_token=t\rX:y"), "a", &err));
    cr_assert_str_eq(err.text,
                     "profile 'a': aws_session_token has a space, or a character that is not printable ASCII");
}

static const char *chosen(const char *key_id, const char *file)
{
    static struct object_name choice;
    struct s3_credential_source source;
    s3_credential_source_open(&source, key_id, key_id, file);
    choice = object_name_of("%s %s", source.file ? source.file : source.fixed.key_id,
                            source.file ? source.profile : source.fixed.token);
    s3_credential_source_close(&source);
    return choice.text;
}

Test(s3_formats, the_configuration_wins_over_the_environment_and_that_over_a_file)
{
    clearenv();
    setenv("HOME", "/h", 1);
    cr_assert_str_eq(chosen(NULL, NULL), "/h/.aws/credentials default");
    setenv("AWS_SHARED_CREDENTIALS_FILE", "shared", 1);
    setenv("AWS_PROFILE", "p", 1);
    cr_assert_str_eq(chosen(NULL, NULL), "shared p");
    cr_assert_str_eq(chosen(NULL, "own"), "own p");
    setenv("AWS_ACCESS_KEY_ID", "id", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "secret", 1);
    setenv("AWS_SESSION_TOKEN", "token", 1);
    cr_assert_str_eq(chosen(NULL, "own"), "id token");
    cr_assert_str_eq(chosen("given", "own"), "given ");
}
