#!/usr/bin/env bash
# Fills the current folder with certificates, home folders and two servers, on the ports $PRIMARY and $STANDBY.
umask 077
curve=(-newkey ec -pkeyopt ec_paramgen_curve:P-256)
authority='basicConstraints=critical,CA:TRUE'

# self_signed FILE NAME [OPTION...]
self_signed() { openssl req -new -x509 -nodes -days 9 -subj "/CN=$2" -keyout "$1.key" -out "$1.crt" "${@:3}"; }

# issue FILE NAME ISSUER EXTENSIONS [DAYS]: without extensions, OpenSSL 3.0 makes X.509 version 1.
issue() {
  echo "$4" >extensions
  openssl req -new -nodes "${curve[@]}" -subj "/CN=$2" -keyout "$1.key" |
    openssl x509 -req -days "${5:-9}" -CA "$3.crt" -CAkey "$3.key" -CAcreateserial -out "$1.crt" ${4:+-extfile extensions}
  if [[ $3 != *root ]]; then cat "$3.crt" >>"$1.crt"; fi
}

self_signed root root -newkey rsa:2048
self_signed other-root other "${curve[@]}"
self_signed forged-root root "${curve[@]}"
self_signed self-signed db.test -newkey rsa:2048
self_signed narrow-root narrow "${curve[@]}" -addext 'nameConstraints=critical,permitted;DNS:.elsewhere.test'
echo "$authority" >extensions
openssl req -new -key root.key -subj /CN=root |
  openssl x509 -req -key root.key -days -1 -extfile extensions -out expired-root.crt
issue modern ignored.test root 'subjectAltName=DNS:db.test,DNS:*.pool.test,IP:127.0.0.1'
issue common-name db.test root 'basicConstraints=CA:FALSE'
issue for-clients db.test root 'extendedKeyUsage=clientAuth'
issue old db.test root ''
issue old-expired db.test root '' -1
issue old-forged db.test forged-root ''
issue old-narrow db.test narrow-root ''
issue intermediate intermediate root "$authority,pathlen:0"
issue old-chained db.test intermediate ''
issue too-deep too-deep intermediate "$authority"
issue old-too-deep db.test too-deep ''
issue old-by-leaf db.test common-name ''
issue old-by-old inner.test old ''
issue client certified root ''
cat other-root.crt root.crt >both.crt
openssl pkey -in client.key -aes128 -passout pass:hush -out encrypted.key

printf '[ca]\ndefault_ca=ours\n[ours]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\ndefault_crl_days=9\n' >ca.cnf
touch index
echo 01 >number
ca() { openssl ca -config ca.cnf -cert root.crt -keyfile root.key "$@"; }
ca -gencrl -out empty.crl
ca -revoke modern.crt
ca -revoke old.crt
ca -gencrl -out revoked.crl
mkdir lists
cp revoked.crl lists
openssl rehash lists

mkdir -p home {trusting,wary,revoking,certified,broken}/.postgresql passwords careless
cp root.crt trusting/.postgresql/root.crt
cp other-root.crt wary/.postgresql/root.crt
cp root.crt revoking/.postgresql/root.crt
cp revoked.crl revoking/.postgresql/root.crl
cp client.crt certified/.postgresql/postgresql.crt
cp client.key certified/.postgresql/postgresql.key
echo nonsense >broken/.postgresql/root.crt
printf '%s\r\n' '#*:*:*:*:wrong' '*:1:*:*:wrong' '*:*:other:*:wrong' "127.0.0.1:$PRIMARY:*:guarded:p@ss\\:w" >passwords/.pgpass
install -m 644 passwords/.pgpass careless/.pgpass
printf '%s\n' '[other]' 'dbname=wrong' '' '[shop]' '# A comment' 'host=127.0.0.1' "port=$PRIMARY" 'user=ann' 'dbname=shop' \
  >home/.pg_service.conf

initdb --no-sync --no-locale --encoding UTF8 --auth trust --username postgres primary
postgres --single -F -D primary postgres <<'SQL'
CREATE ROLE ann LOGIN; CREATE ROLE guarded LOGIN PASSWORD 'p@ss:w'; CREATE ROLE certified LOGIN
CREATE ROLE plain LOGIN; CREATE ROLE secure LOGIN; CREATE ROLE "ann@corp" LOGIN
CREATE DATABASE ann
CREATE DATABASE shop
SQL
cat >primary/pg_hba.conf <<'RULES'
local     all ann       trust
hostnossl all plain     127.0.0.1/32 trust
hostssl   all secure    127.0.0.1/32 trust
hostssl   all certified 127.0.0.1/32 cert
host      all guarded   127.0.0.1/32 scram-sha-256
host      all ann,"ann@corp" 127.0.0.1/32 trust
RULES
printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = '$PWD'" 'fsync = off' >primary/postgresql.conf
cp -r primary standby
touch standby/standby.signal
printf '%s\n' "port = $STANDBY" 'cluster_name = standby' >>standby/postgresql.conf
printf '%s\n' "port = $PRIMARY" 'cluster_name = primary' 'ssl = on' "ssl_ca_file = '../root.crt'" >>primary/postgresql.conf
pg_ctl start --silent --wait --pgdata standby --log standby.log
