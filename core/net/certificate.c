#include "core/net/certificate.h"

#include <arpa/inet.h>
#include <openssl/x509v3.h>

static bool add_text(struct buffer *out, const ASN1_STRING *string)
{
    unsigned char *text;
    int size = ASN1_STRING_to_UTF8(&text, string);
    if (size < 0)
        return false;
    buffer_add(out, (struct bytes){text, (size_t)size});
    OPENSSL_free(text);
    return true;
}

static bool add_subject(struct buffer *out, const X509_NAME *subject)
{
    BIO *memory = BIO_new(BIO_s_mem());
    /* UTF-8 is left as it is, since that is how an operator writes the user's name. */
    bool ok = memory && X509_NAME_print_ex(memory, subject, 0, XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB) > 0;
    if (ok) {
        char *text = NULL;
        long size = BIO_get_mem_data(memory, &text);
        buffer_add(out, (struct bytes){(const uint8_t *)text, (size_t)size});
    }
    BIO_free(memory);
    return ok;
}

static bool add_common_names(struct buffer *out, const X509_NAME *subject)
{
    for (int i = -1; (i = X509_NAME_get_index_by_NID(subject, NID_commonName, i)) >= 0;) {
        if (out->size)
            buffer_add_u8(out, ',');
        if (!add_text(out, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, i))))
            return false;
    }
    return true;
}

static bool add_address(struct buffer *out, const ASN1_OCTET_STRING *address)
{
    char text[INET6_ADDRSTRLEN];
    int size = ASN1_STRING_length(address);
    if ((size != 4 && size != 16) ||
        !inet_ntop(size == 4 ? AF_INET : AF_INET6, ASN1_STRING_get0_data(address), text, sizeof text))
        return false;
    buffer_add(out, bytes_of(text));
    return true;
}

static bool add_general_name(struct buffer *out, const GENERAL_NAME *name)
{
    if (name->type == GEN_IPADD)
        return add_address(out, name->d.iPAddress);
    if (name->type != GEN_OTHERNAME)
        return add_text(out, name->d.ia5);
    const ASN1_TYPE *value = name->d.otherName->value;
    bool is_text =
        value->type == V_ASN1_UTF8STRING || value->type == V_ASN1_IA5STRING || value->type == V_ASN1_PRINTABLESTRING;
    return is_text && add_text(out, value->value.asn1_string);
}

static bool add_alternative_name(struct buffer *out, const X509 *certificate, struct certificate_field field)
{
    static const int tags[] = {
        [ALTERNATIVE_DNS] = GEN_DNS, [ALTERNATIVE_IP] = GEN_IPADD,        [ALTERNATIVE_EMAIL] = GEN_EMAIL,
        [ALTERNATIVE_URI] = GEN_URI, [ALTERNATIVE_OTHER] = GEN_OTHERNAME,
    };
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    bool found = false;
    size_t seen = 0;
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        if (name->type == tags[field.type] && seen++ == field.index)
            found = add_general_name(out, name);
    }
    GENERAL_NAMES_free(names);
    return found;
}

bool certificate_name(const X509 *certificate, struct certificate_field field, struct buffer *name)
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    if (field.part == CERTIFICATE_SUBJECT)
        return add_subject(name, subject);
    if (field.part == CERTIFICATE_COMMON_NAME)
        return add_common_names(name, subject) && name->size;
    return add_alternative_name(name, certificate, field) && name->size;
}
