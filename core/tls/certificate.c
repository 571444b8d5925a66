#include "core/tls/certificate.h"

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

static void add_attribute_name(struct buffer *out, const ASN1_OBJECT *type)
{
    static const struct {
        int id;
        const char *name;
    } names[] = {
        {NID_commonName, "CN"},
        {NID_organizationName, "O"},
        {NID_organizationalUnitName, "OU"},
        {NID_localityName, "L"},
        {NID_stateOrProvinceName, "ST"},
        {NID_countryName, "C"},
        {NID_domainComponent, "DC"},
        {NID_surname, "SN"},
        {NID_givenName, "GIVENNAME"},
        {NID_initials, "INITIALS"},
        {NID_title, "TITLE"},
        {NID_generationQualifier, "GENERATIONQUALIFIER"},
        {NID_serialNumber, "SERIALNUMBER"},
        {NID_pseudonym, "PSEUDONYM"},
        {NID_pkcs9_emailAddress, "EMAILADDRESS"},
        {NID_userId, "UID"},
    };
    char text[128];
    OBJ_obj2txt(text, sizeof text, type, true);
    for (size_t i = 0; i < LENGTH(names); i++)
        if (names[i].id == OBJ_obj2nid(type))
            snprintf(text, sizeof text, "%s", names[i].name);
    buffer_format(out, "%s=", text);
}

static bool add_attribute_value(struct buffer *out, const ASN1_STRING *string)
{
    struct buffer value = {0};
    bool ok = add_text(&value, string);
    for (size_t i = 0; i < value.size; i++) {
        uint8_t byte = value.data[i];
        bool is_special_here = (i == 0 && byte == '#') || (byte == ' ' && (i == 0 || i + 1 == value.size));
        if (byte < ' ' || byte >= '~')
            buffer_format(out, "\\%02X", byte);
        else
            buffer_format(out, "%s%c", is_special_here || strchr("\"+,;<>\\", byte) ? "\\" : "", byte);
    }
    buffer_free(&value);
    return ok;
}

/* Imported users are named as RabbitMQ spells a subject. OpenSSL differs in the names of attributes, in what it
 * escapes, and in the order within a relative name that has several values. */
static bool add_subject(struct buffer *out, const X509_NAME *subject)
{
    for (int end = X509_NAME_entry_count(subject), first; end > 0; end = first) {
        int set = X509_NAME_ENTRY_set(X509_NAME_get_entry(subject, end - 1));
        for (first = end - 1; first > 0 && X509_NAME_ENTRY_set(X509_NAME_get_entry(subject, first - 1)) == set;)
            first--;
        for (int i = first; i < end; i++) {
            const X509_NAME_ENTRY *entry = X509_NAME_get_entry(subject, i);
            if (out->size)
                buffer_add_u8(out, i == first ? ',' : '+');
            add_attribute_name(out, X509_NAME_ENTRY_get_object(entry));
            if (!add_attribute_value(out, X509_NAME_ENTRY_get_data(entry)))
                return false;
        }
    }
    return out->size > 0;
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
