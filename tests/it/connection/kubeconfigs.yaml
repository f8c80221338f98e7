# Cases for kubeconfigs.rs, which explains the fields. scene.rs defines each $NAME.
# Unless a case says otherwise, its kubeconfig has the server, the CA as data and Alice's token.

- name: the plain case
  connects: alice

# Finding and merging files

- name: the default file
  env: {KUBECONFIG: null}
  files:
    home/.kube/config: &bob |
      current-context: x
      clusters: [{name: c, cluster: {server: '$SERVER', certificate-authority-data: $CA_DATA}}]
      users: [{name: u, user: {token: $BOB}}]
      contexts: [{name: x, context: {cluster: c, user: u}}]
  connects: bob
- name: a blank KUBECONFIG means the default file
  env: {KUBECONFIG: ""}
  files: {home/.kube/config: *bob}
  connects: bob
- name: a file in KUBECONFIG that does not exist
  env: {KUBECONFIG: "config:absent"}
  connects: alice
- name: an absent file first, blank entries and a repeat
  env: {KUBECONFIG: ":absent/config::config:config:"}
  connects: alice
- name: KUBECONFIG has only absent files, and the default file is not used
  env: {KUBECONFIG: absent}
  files: {home/.kube/config: *bob}
  error: no kubeconfig found
- name: an empty file and one of comments in KUBECONFIG
  env: {KUBECONFIG: "empty:comments:config"}
  files: {empty: "", comments: "# nothing yet\n"}
  connects: alice
- name: what kubectl writes before it has any entry, first in KUBECONFIG
  env: {KUBECONFIG: "new:config"}
  files:
    new: |
      apiVersion: v1
      clusters: null
      contexts: null
      current-context: ""
      kind: Config
      preferences: {}
      users: null
  connects: alice
- name: the first file with a name wins
  env: {KUBECONFIG: "other:config"}
  files: {other: *bob}
  connects: bob
- name: entries of one name are not merged field by field
  env: {KUBECONFIG: "other:config"}
  context: "cluster: c, user: u, namespace: second"
  files: {other: "contexts: [{name: x, context: {cluster: c, user: u}}]"}
  connects: alice
- name: the context, the cluster and the user come from three files, each with paths of its own
  env: {KUBECONFIG: "context:a/cluster:b/user"}
  files:
    context: "current-context: x\ncontexts: [{name: x, context: {cluster: c, user: u, namespace: shop}}]"
    a/cluster: "clusters: [{name: c, cluster: {server: '$SERVER', certificate-authority: ca.crt}}]"
    a/ca.crt: $CA_PEM
    b/user: "users: [{name: u, user: {tokenFile: ../c/token}}]"
    c/token: $BOB
  connects: bob in shop
- name: a broken file in KUBECONFIG
  env: {KUBECONFIG: "config:broken"}
  files: {broken: "users: s3cr3t"}
  error: "broken: the YAML at line 1"
- name: a directory as KUBECONFIG
  env: {KUBECONFIG: "."}
  error: Is a directory
- name: --kubeconfig wins, and is not merged
  flags: --kubeconfig other
  env: {KUBECONFIG: "config:broken"}
  files: {other: *bob, broken: "users: s3cr3t"}
  connects: bob
- name: --kubeconfig has to exist
  flags: --kubeconfig absent
  error: cannot read absent

# Contexts

- name: --context, with an absent file in KUBECONFIG
  flags: --context second
  env: {KUBECONFIG: "config:other:absent"}
  files:
    other: |
      users: [{name: v, user: {token: $BOB}}]
      contexts: [{name: second, context: {cluster: c, user: v, namespace: shop}}]
  connects: bob in shop
- name: a context that does not exist
  flags: --context absent
  error: no context named "absent"
- name: no current context
  files: {config: "contexts: [{name: x, context: {cluster: c}}]"}
  error: no current context
- name: the context's cluster does not exist
  context: "cluster: absent, user: u"
  error: names the cluster "absent"
- name: a blank namespace
  context: "cluster: c, user: u, namespace: ''"
  connects: alice
- name: entries that are not in use are broken
  env: {KUBECONFIG: "config:other"}
  files:
    other: |
      contexts:
      - {name: no-cluster, context: {user: u}}
      - {name: blank, context: {cluster: "", user: ""}}
      - {name: nulls, context: {cluster: null, user: null, namespace: null}}
      - {name: no-body}
      - {name: null-body, context: null}
      - {context: {cluster: nameless}}
      clusters:
      - {name: no-server, cluster: {}}
      - {name: no-scheme, cluster: {server: "a:1", certificate-authority: absent}}
      users:
      - {name: no-command, user: {exec: {}}}
      - {name: no-settings, user: {auth-provider: {name: azure, config: null}}}
      - {name: no-files, user: {tokenFile: absent, client-certificate: absent}}
      - {name: nobody, user: null}
  connects: alice

# How the text is saved

- name: a byte order mark and CRLF
  encoding: bom-and-crlf
  connects: alice
- name: UTF-16, as PowerShell's redirection writes it
  encoding: utf16
  connects: alice
- name: JSON with tabs
  files:
    config: "{\n\t\"current-context\": \"x\",\n\t\"clusters\": [{\"name\": \"c\", \"cluster\": {\n\t\t\"server\": \"$SERVER\",\n\t\t\"certificate-authority-data\": \"$CA_DATA\"}}],\n\t\"users\": [{\"name\": \"u\", \"user\": {\"token\": \"$BOB\"}}],\n\t\"contexts\": [{\"name\": \"x\", \"context\": {\"cluster\": \"c\", \"user\": \"u\"}}]\n}\n"
  connects: bob
- name: document markers, anchors, merge keys and a repeated key
  files:
    config: |
      ---
      current-context: absent
      shared: &shared {server: '$SERVER', certificate-authority-data: $CA_DATA}
      clusters: [{name: c, cluster: {<<: *shared}}]
      users: [{name: u, user: {token: wrong, token: $BOB}}]
      contexts: [{name: x, context: {cluster: c, user: u}}]
      current-context: x
      ...
  connects: bob
- name: every field is there, and blank
  cluster: >-
    server: '$SERVER', certificate-authority-data: $CA_DATA, certificate-authority: '', proxy-url: '',
    tls-server-name: '', insecure-skip-tls-verify: false, extensions: []
  user: >-
    token: $ALICE, tokenFile: '', username: '', password: '', client-certificate: '', client-key: '',
    client-certificate-data: '', client-key-data: '', as: '', as-uid: '', as-groups: [], as-user-extra: {}
  connects: alice
- name: every field is there, and null
  cluster: >-
    server: '$SERVER', certificate-authority-data: $CA_DATA, certificate-authority: null, proxy-url: ~,
    tls-server-name: null, insecure-skip-tls-verify: null, disable-compression: null, extensions: null
  user: >-
    token: $ALICE, tokenFile: null, username: null, password: null, client-certificate: null, client-key: null,
    client-certificate-data: null, client-key-data: null, as: null, as-groups: null, as-user-extra: null,
    exec: null, auth-provider: null
  context: "cluster: c, user: u, namespace: null"
  connects: alice
- name: blank data beside a file
  cluster: "server: '$SERVER', certificate-authority-data: '', certificate-authority: ca.crt"
  files: {ca.crt: $CA_PEM}
  connects: alice
- name: extensions as minikube writes them, and fields that nobody knows
  cluster: >-
    server: '$SERVER', certificate-authority-data: $CA_DATA, colour: blue, extensions: [{name: cluster_info,
    extension: {last-update: 'Mon, 02 Mar 2026 10:00:00 CET', provider: minikube.sigs.k8s.io}}, {name: empty}]
  context: "cluster: c, user: u, extensions: [{name: context_info, extension: null}]"
  connects: alice

# Base64 and PEM

- name: base64 wrapped in a literal block
  files:
    config: |
      current-context: x
      users: [{name: u, user: {token: $ALICE}}]
      contexts: [{name: x, context: {cluster: c, user: u}}]
      clusters:
      - name: c
        cluster:
          server: $SERVER
          certificate-authority-data: |
            $CA_WRAPPED
  connects: alice
- name: base64 wrapped with CRLF in a quoted string
  cluster: "server: '$SERVER', certificate-authority-data: \"$CA_ESCAPED\\n\""
  connects: alice
- name: base64 that YAML folds into spaces
  cluster: "server: '$SERVER', certificate-authority-data: $CA_WRAPPED"
  only_we_connect: alice
- name: base64 as PyYAML writes bytes
  cluster: "server: '$SERVER', certificate-authority-data: !!binary $CA_TWICE"
  connects: alice
- name: PEM with CRLF and no last line break
  cluster: "server: '$SERVER', certificate-authority-data: $CA_WINDOWS"
  connects: alice
- name: a bundle with comments and another authority
  cluster: "server: '$SERVER', certificate-authority: ca.crt"
  files: {ca.crt: "# Issuer: CN=other\n$AUTHORITY_PEM\nsubject=ours\n$CA_PEM\n\n"}
  connects: alice
- name: a bundle with a block that is no certificate
  cluster: "server: '$SERVER', certificate-authority: ca.crt"
  files: {ca.crt: "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n$CA_PEM"}
  connects: alice
- name: the redacted output of kubectl config view
  cluster: "server: '$SERVER', certificate-authority-data: DATA+OMITTED"
  error: holds no PEM certificate
- name: data that is no base64
  user: "client-certificate-data: $CAROL_CRT_DATA, client-key-data: '-----s3cr3t'"
  error: client-key-data is not base64

# The server

- name: a slash after the server
  cluster: "server: '$SERVER/', certificate-authority-data: $CA_DATA"
  connects: alice
- name: no scheme
  cluster: "server: '127.0.0.1:$PORT', certificate-authority-data: $CA_DATA"
  error: the server has no scheme
- name: no scheme and no credentials, as for kubectl proxy
  cluster: "server: '$GATEWAY'"
  user: ""
  connects: bob
- name: no host
  cluster: "server: 'https://:$PORT/ x'"
  error: the server is not a URL
- name: no server
  cluster: "certificate-authority-data: $CA_DATA"
  error: has no server
- name: tls-server-name
  cluster: "server: '$SERVER', tls-server-name: signed.test, certificate-authority-data: $AUTHORITY_DATA"
  connects: alice
- name: insecure-skip-tls-verify, spelt as in YAML 1.1
  cluster: "server: '$SERVER', insecure-skip-tls-verify: yes"
  connects: alice
- name: insecure-skip-tls-verify on a system with no authorities
  cluster: "server: '$SERVER', insecure-skip-tls-verify: true"
  env: {SSL_CERT_FILE: /dev/null, SSL_CERT_DIR: absent}
  connects: alice
- name: another authority
  cluster: "server: '$SERVER', certificate-authority-data: $AUTHORITY_DATA"
  error: UnknownIssuer
- name: the right authority for another name
  cluster: "server: '$SERVER', tls-server-name: other.test, certificate-authority-data: $CA_DATA"
  error: not valid for name
- name: the server's own certificate as the authority
  cluster: "server: '$SERVER', tls-server-name: signed.test, certificate-authority-data: $SIGNED_DATA"
  only_kubectl_connects: alice
  error: is a server's own certificate, which the TLS library cannot take as an authority; give the CA that signed it
- name: a server whose certificate is a CA, as openssl req -x509 makes it
  cluster: "server: '$SERVER', tls-server-name: flagged.test, certificate-authority-data: $FLAGGED_DATA"
  only_kubectl_connects: alice
  error: marked as a CA

# Proxies. Only $TUNNEL leads anywhere, and only through it does api.invalid exist.

- name: an entry of NO_PROXY that does not parse
  env: {HTTPS_PROXY: "http://$CLOSED", NO_PROXY: "127.0.0.0/8,[ocalhost"}
  connects: alice
- name: loopback is never proxied
  env: {HTTPS_PROXY: "http://$CLOSED"}
  connects: alice
- name: HTTPS_PROXY with a password, and a NO_PROXY that does not parse
  cluster: &far "server: 'https://api.invalid', tls-server-name: localhost, certificate-authority-data: $CA_DATA"
  env: {HTTPS_PROXY: "http://me:p%40ss@$TUNNEL", HTTP_PROXY: "http://$CLOSED", NO_PROXY: ",[ocalhost,,10.0.0.0/99"}
  connects: alice
- name: https_proxy with no scheme
  cluster: *far
  env: {HTTPS_PROXY: "", https_proxy: "me:p%40ss@$TUNNEL"}
  connects: alice
- name: proxy-url wins over the environment
  cluster: "server: 'https://$CLOSED', certificate-authority-data: $CA_DATA, proxy-url: 'http://me:p%40ss@$TUNNEL'"
  env: {HTTPS_PROXY: "http://$CLOSED", NO_PROXY: "*"}
  connects: alice
- name: a proxy that refuses
  cluster: *far
  env: {HTTPS_PROXY: "http://me:s3cr3t@$TUNNEL"}
  error: proxy authorization required
- name: a proxy of an unknown kind
  cluster: "server: '$SERVER', proxy-url: 'ftp://me:s3cr3t@$CLOSED'"
  error: protocol is not supported

# Tokens

- name: a token file that ends in a line break
  user: "tokenFile: token"
  files: {token: "$BOB\n"}
  connects: bob
- name: a token file with white space around the token
  user: "tokenFile: token"
  files: {token: "\n $BOB \r\n"}
  connects: bob
- name: tokenFile wins over token
  user: "token: $ALICE, tokenFile: token"
  files: {token: $BOB}
  connects: bob
- name: token serves when tokenFile is absent
  user: "token: $ALICE, tokenFile: absent"
  connects: alice
- name: a token file that is absent
  user: "tokenFile: absent"
  error: absent
- name: a token file of two lines
  user: "tokenFile: token"
  files: {token: "s3cr3t\ns3cr3t\n"}
  error: line break
- name: a token with a line break
  user: 'token: "$ALICE\n"'
  error: line break
- name: a wrong token
  user: "token: s3cr3t"
  error: refuses the credentials
- name: impersonation
  user: "token: $ADMIN, as: dave, as-uid: '7', as-groups: [a, b], as-user-extra: {example.com/reason: [test]}"
  connects: dave

# Client certificates

- name: a certificate as data
  user: "client-certificate-data: $CAROL_CRT_DATA, client-key-data: $CAROL_KEY_DATA"
  connects: carol
- name: a certificate and its key in one file
  user: "client-certificate: both.pem, client-key: both.pem"
  files: {both.pem: "Bag Attributes\n$CAROL_CRT_PEM$CAROL_KEY_PEM"}
  connects: carol
- name: a key after its parameters, as openssl ecparam writes it
  user: "client-certificate-data: $CAROL_CRT_DATA, client-key: key.pem"
  files: {key.pem: "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n$CAROL_KEY_PEM"}
  connects: carol
- name: a key with no certificate is ignored
  user: "token: $ALICE, client-key-data: $CAROL_KEY_DATA"
  connects: alice
- name: a key with backslashes for line breaks is not quoted
  user: "client-certificate-data: $CAROL_CRT_DATA, client-key: key.pem"
  files: {key.pem: '-----BEGIN PRIVATE KEY-----\ns3cr3t\n-----END PRIVATE KEY-----\n'}
  error: holds no PEM private key
- name: a certificate with no key
  user: "client-certificate-data: $CAROL_CRT_DATA"
  error: has no client-key
- name: a certificate of X.509 version 1
  user: "client-certificate-data: $CAROL_V1_DATA, client-key-data: $CAROL_KEY_DATA"
  only_kubectl_connects: carol
  error: is X.509 version 1, and the TLS library takes only version 3; have it signed again

# Exec plugins

- name: a plugin in PATH, as aws eks update-kubeconfig leaves it
  user: >-
    exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: plugin, args: null, env: null,
    interactiveMode: IfAvailable, provideClusterInfo: false}
  files:
    bin/plugin: &plugin |
      #!/bin/sh
      echo s3cr3t >&2
      echo '{"kind": "ExecCredential", "apiVersion": "client.authentication.k8s.io/v1beta1", "spec": {},
        "status": {"expirationTimestamp": null, "token": "$BOB"}}'
  connects: bob
- name: a plugin beside its kubeconfig gets its arguments, variables and cluster
  env: {KUBECONFIG: "sub/user:config"}
  cluster: >-
    server: '$SERVER', certificate-authority-data: $CA_DATA,
    extensions: [{name: client.authentication.k8s.io/exec, extension: {audience: ours}}]
  files:
    sub/user: |
      users:
      - name: u
        user:
          exec:
            apiVersion: client.authentication.k8s.io/v1
            command: ./plugin
            args: ["a b", ""]
            env: [{name: GIVEN, value: $BOB}, {name: BLANK, value: null}]
            interactiveMode: IfAvailable
            provideClusterInfo: true
    sub/plugin: |
      #!/bin/sh -e
      [ "$#:$1" = "2:a b" ]
      for part in '"interactive":false' '"server":"$SERVER"' '"audience":"ours"' '$CA_DATA' 'k8s.io/v1"'; do
        echo "$KUBERNETES_EXEC_INFO" | grep -qF "$part"
      done
      printf '{\n\t"kind": "ExecCredential",\n\t"apiVersion": "client.authentication.k8s.io/v1",\n\t"status": {"token": "%s"}\n}' "$GIVEN"
  connects: bob
- name: a token wins over a plugin
  user: "token: $ALICE, exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: plugin}"
  files: {bin/plugin: *plugin}
  connects: alice
- name: a certificate wins over a plugin
  user: >-
    client-certificate-data: $CAROL_CRT_DATA, client-key-data: $CAROL_KEY_DATA,
    exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: plugin}
  files: {bin/plugin: *plugin}
  connects: carol
- name: a plugin whose token expires in Go's last year
  user: "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: cat, args: [reply]}"
  files:
    reply: >-
      {"kind": "ExecCredential", "apiVersion": "client.authentication.k8s.io/v1beta1",
      "status": {"token": "$BOB", "expirationTimestamp": "9999-12-31T23:59:59Z"}}
  connects: bob
- name: a plugin that is not installed
  user: "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: absent, installHint: \"Get it\\nhere\"}"
  error: Get it here
- name: a plugin that fails
  user: "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: sh, args: [-c, 'echo s3cr3t; echo s3cr3t >&2; exit 3']}"
  error: "exit status: 3"
- name: a plugin that prints something else
  user: "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: echo, args: [s3cr3t]}"
  error: does not parse
- name: a plugin whose token has a line break
  user: "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: cat, args: [reply]}"
  files:
    reply: '{"kind": "ExecCredential", "apiVersion": "client.authentication.k8s.io/v1beta1", "status": {"token": "s3cr3t\n"}}'
  error: line break
- name: a plugin that needs a terminal
  user: "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: plugin, interactiveMode: Always}"
  files: {bin/plugin: *plugin}
  error: needs a terminal

# OIDC

- name: an ID token that is still good
  user: "auth-provider: {name: oidc, config: {idp-issuer-url: 'https://$CLOSED', client-id: private, id-token: $ALICE}}"
  connects: alice
- name: an ID token that has expired
  user: >-
    auth-provider: {name: oidc, config: {idp-issuer-url: 'https://$ISSUER/realm/', client-id: private,
    client-secret: s3cr3t, idp-certificate-authority-data: $AUTHORITY_DATA, id-token: $EXPIRED, refresh-token: refresh-0}}
  connects: bob
- name: a public client with no ID token yet
  user: >-
    auth-provider: {name: oidc, config: {idp-issuer-url: 'https://$ISSUER/realm', client-id: public,
    idp-certificate-authority: idp.crt, refresh-token: refresh-0}}
  files: {idp.crt: $AUTHORITY_PEM}
  connects: bob
- name: an issuer that redirects
  user: >-
    auth-provider: {name: oidc, config: {idp-issuer-url: 'https://$ISSUER/moved', client-id: public,
    idp-certificate-authority-data: $AUTHORITY_DATA, refresh-token: refresh-0}}
  connects: bob
- name: an issuer that is not trusted
  user: >-
    auth-provider: {name: oidc, config: {idp-issuer-url: 'https://$ISSUER/realm', client-id: public,
    idp-certificate-authority-data: $CA_DATA, refresh-token: refresh-0}}
  error: cannot reach the OIDC issuer
- name: a refresh token that is refused
  user: >-
    auth-provider: {name: oidc, config: {idp-issuer-url: 'https://$ISSUER/realm', client-id: public,
    idp-certificate-authority-data: $AUTHORITY_DATA, refresh-token: s3cr3t}}
  error: log in again
- name: no refresh token
  user: "auth-provider: {name: oidc, config: {idp-issuer-url: 'https://$CLOSED', client-id: public, id-token: $EXPIRED}}"
  error: there is no refresh-token
- name: a provider that is gone
  user: "auth-provider: {name: azure}"
  error: use its exec plugin
