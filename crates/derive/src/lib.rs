//! `#[derive(Module)]`. This crate is not public API. Depend on `wgrad`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Field, LitStr, Member, parse_macro_input, parse_quote};

/// Implements `Module` for a struct by visiting each field under its name.
///
/// `#[module(skip)]` leaves out a field that is no module, and `#[module(rename = "name")]` lists
/// one under another name. `deep_copy` clones skipped fields; they need be `Clone` only for that.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn expand(mut input: DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(syn::Error::new(
            input.ident.span(),
            "`Module` can only be derived for a struct",
        ));
    };
    let mut visits = Vec::new();
    let is_generic = input.generics.type_params().next().is_some();
    let mut copies = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let Some(name) = listed_name(field, &member)? else {
            copies.push(quote!(#member: (&Field(&self.#member)).__copy()?));
            continue;
        };
        let field_type = &field.ty;
        copies.push(quote_spanned!(field_type.span()=>
            #member: ::wgrad::nn::Module::copy_with(&self.#member, copier)?
        ));
        visits.push(quote_spanned!(field_type.span()=> visitor.child(#name, &self.#member);));
        if is_generic {
            input
                .generics
                .make_where_clause()
                .predicates
                .push(parse_quote!(#field_type: ::wgrad::nn::Module));
        }
    }
    let name = &input.ident;
    let (generics, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        impl #generics ::wgrad::nn::Module for #name #arguments #bounds {
            #[allow(unused_variables)]
            fn visit(&self, visitor: &mut ::wgrad::nn::Visitor<'_>) {
                #(#visits)*
            }

            #[allow(unused_variables, unused_imports)]
            fn copy_with(
                &self,
                copier: &mut ::wgrad::nn::Copier,
            ) -> ::wgrad::nn::__skipped::Result<Self> {
                use ::wgrad::nn::__skipped::{Cloned as _, Field, Refused as _};
                ::core::result::Result::Ok(Self { #(#copies),* })
            }
        }
    })
}

/// None if the field is skipped.
fn listed_name(field: &Field, member: &Member) -> syn::Result<Option<String>> {
    let mut name = Some(match member {
        Member::Named(ident) => ident.unraw().to_string(),
        Member::Unnamed(position) => position.index.to_string(),
    });
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|meta| {
            if meta.path.is_ident("skip") {
                name = None;
            } else if meta.path.is_ident("rename") {
                name = Some(meta.value()?.parse::<LitStr>()?.value());
            } else {
                return Err(meta.error("expected `skip` or `rename = \"name\"`"));
            }
            Ok(())
        })?;
    }
    Ok(name)
}
