email:
  subject: "Failed attempts to sign in to your account"
  text: >-
    Someone failed to sign in to your account {{ data.failures }} times within {{ data.minutes }} minutes.
    If that was not you, change your password.
