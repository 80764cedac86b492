"""Why a server of any kind may turn a client away, and what to do."""

NO_TLS = "it has no TLS. Turn TLS on there, or set tls.enabled to false on a trusted network"
OTHER_HOST = "its certificate is for another host. Use the name that is in it"
BAD_CLIENT = "the client's certificate is missing or not valid. Check tls.clientCertificateSecret"
NO_DATABASE = "the database does not exist. Create it, or correct its name"
