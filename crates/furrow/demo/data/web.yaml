size: small
hosts: [web1, web2]
