#!/bin/sh
# make-secrets.sh FOLDER [HOST]: a token, an MQTT password, CURVE keys and a self-signed certificate.
# Needs openssl, and for the CURVE keys a Python with pyzmq ($PYTHON). A hospital should issue its own certificate.
set -eu
umask 077
mkdir "$1" "$1/clients"
cd "$1"
openssl rand -hex 24 > token
openssl rand -hex 24 > mqtt-password
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=guidance \
    -addext "subjectAltName=DNS:${2:-localhost},DNS:mosquitto,IP:127.0.0.1" -keyout tls.key -out tls.crt 2> /dev/null
"${PYTHON:-python3}" -c '
from zmq.auth import create_certificates
create_certificates(".", "server")
create_certificates("clients", "c-arm")
create_certificates("clients", "display")'
