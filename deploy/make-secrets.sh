#!/bin/sh
# make-secrets.sh FOLDER [HOST]: a token, an MQTT password, CURVE keys and a self-signed certificate.
# It needs only openssl, and keeps what is there: to renew a secret, delete it and run this again.
# A hospital should issue its own certificate.
set -eu
umask 077
mkdir -p "$1/clients"
cd "$1"

# An X25519 key ends with its 32 bytes. ZeroMQ spells each 4 as 5 characters (rfc.zeromq.org/spec/32).
z85() {
    tail -c 32 | od -An -v -tu1 | awk '
        BEGIN { digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#" }
        { for (i = 1; i <= NF; i++) {
            value = value * 256 + $i
            if (++count % 4) continue
            for (place = 85 ^ 4; place >= 1; place /= 85) printf "%s", substr(digits, int(value / place) % 85 + 1, 1)
            value = 0
        } }'
}

for name in token mqtt-password; do
    [ -s "$name" ] || openssl rand -hex 24 > "$name"
done
[ -s tls.crt ] || openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=guidance \
    -addext "subjectAltName=DNS:${2:-localhost},DNS:mosquitto,IP:127.0.0.1" -keyout tls.key -out tls.crt
for name in server clients/c-arm clients/display; do
    # A client's secret may have been moved to its own machine.
    if [ -s "$name.key" ] || [ -s "$name.key_secret" ]; then continue; fi
    pair=$(openssl genpkey -algorithm X25519)
    public=$(echo "$pair" | openssl pkey -pubout -outform DER | z85)
    secret=$(echo "$pair" | openssl pkey -outform DER | z85)
    printf 'curve\n    public-key = "%s"\n    secret-key = "%s"\n' "$public" "$secret" > "$name.key_secret"
    printf 'curve\n    public-key = "%s"\n' "$public" > "$name.key"
done
